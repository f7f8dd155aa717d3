"""The docs' snippets run, their commands parse and their links lead somewhere."""

import ast
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import mmrotate
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.optim import OptimWrapper

from gmiou_mmrotate.cli import COMMANDS, main
from tests.tiny import build_model, random_items, tiny_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
STOCK_RETINANET = next(
    Path(mmrotate.__path__[0]).rglob("rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py")
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, languages):
    return re.findall(
        rf"^```(?:{languages})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )


def pages_with(languages):
    pages = [page for page in PAGES if blocks(page, languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def take_a_step(cfg):
    cfg.model.backbone.pop("init_cfg", None)
    cfg.model.bbox_head.num_classes = cfg.model.bbox_head.num_classes or 3  # from the labels
    model = build_model(cfg.model)
    wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), lr=1e-4))
    assert model.train_step(pseudo_collate(random_items([2, 1])), wrapper)["loss"].isfinite()
    with torch.no_grad():
        assert len(model.eval().test_step(pseudo_collate(random_items([0])))) == 1


def configs_in(code):
    """A whole config, or each `model` of a snippet over the config that it is written for."""
    if "_base_" in code:
        Path("config.py").write_text(code)
        yield Config.fromfile("config.py")
        return
    namespace = {}
    for statement in ast.parse(code).body:
        exec(ast.unparse(statement), namespace)
        if model := namespace.pop("model", None):
            cfg = tiny_config() if "angle_coder" in code else Config.fromfile(STOCK_RETINANET)
            cfg.merge_from_dict({"model": model})
            yield cfg


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("my_parts", None)
    yield
    sys.modules.pop("my_parts", None)


@pages_with("python")
def test_python_snippets_run_and_config_snippets_train(page, users_folder):
    snippets, namespace = blocks(page, "python"), {}
    parts = [code for code in snippets if code.startswith("# my_parts.py")]
    Path("my_parts.py").write_text("".join(parts))
    for code in snippets:
        if re.search(r"^model = dict", code, re.MULTILINE):
            for cfg in configs_in(code):
                take_a_step(cfg)
        elif code not in parts:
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
