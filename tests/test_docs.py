"""The docs' snippets run, their commands parse and their links lead somewhere."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest
from mmengine.config import Config

from gmiou_mmrotate.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, languages):
    return re.findall(
        rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def pages_with(languages):
    pages = [page for page in PAGES if blocks(page, languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code in blocks(page, "python"):
        if "config_path(" in code:
            Path("config.py").write_text(code)
            assert Config.fromfile("config.py").model.bbox_head.type == "GMIoURetinaHead"
        else:
            exec(code, namespace)


@pages_with("bash|sh")
def test_commands_parse(page, monkeypatch):
    for name in COMMANDS:
        monkeypatch.setattr(import_module(f"gmiou_mmrotate.cli.{name}"), "run", lambda args: 0)
    for line in "".join(blocks(page, "bash|sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for word in words:
            assert not word.startswith(("tools/", "configs/")) or (ROOT / word).exists(), word
        if words[:1] == ["gmiou"]:
            assert main(words[1:]) == 0


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
