"""What is installed, and what importing it does."""

import ast
import re
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gmiou_mmrotate import GmiouError, __version__, config_path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "gmiou_mmrotate"


def run_python(code, folder=ROOT):
    """A new interpreter, which finds the package in `folder` before any other copy."""
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def distribution(installed):
    return metadata.Distribution.at(next(installed.glob("*.dist-info")))


def sources(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.py")}


def test_the_wheel_holds_the_code_the_configs_and_py_typed(installed, distribution):
    configs = {"configs" / path for path in sources(ROOT / "configs")}
    assert sources(installed / "gmiou_mmrotate") == sources(PACKAGE) | configs
    assert (installed / "gmiou_mmrotate" / "py.typed").is_file()
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"gmiou_mmrotate"}
    (command,) = distribution.entry_points
    assert command.name == "gmiou"
    with pytest.raises(SystemExit, match="0"):
        command.load()(["--version"])


def test_the_version_is_the_wheels(distribution):
    assert distribution.version == __version__


def test_a_config_inherits_from_the_wheels(installed, tmp_path):
    mine = tmp_path / "mine.py"
    mine.write_text(
        '_base_ = __import__("gmiou_mmrotate").config_path("gmiou_retinanet_dcl")\n'
        "model = dict(bbox_head=dict(num_classes=2))\n"
    )
    code = f"""
from mmengine.config import Config
head = Config.fromfile({str(mine)!r}).model.bbox_head
print(head.type, head.num_classes, head.angle_coder.type)
print(__import__("gmiou_mmrotate").config_path("gmiou_retinanet_dcl"))
"""
    *_, head, path = run_python(code, installed).splitlines()
    assert head == "GMIoURetinaHead 2 DCLCoder"
    assert Path(path) == installed / "gmiou_mmrotate" / "configs" / "gmiou_retinanet_dcl.py"


def test_an_unknown_config_gets_the_list():
    with pytest.raises(GmiouError, match=r"no config retina; .*gmiou_retinanet_dcl"):
        config_path("retina")


def imported_modules():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_what_is_declared_is_what_is_imported(distribution):
    requirements = [Requirement(line) for line in distribution.requires]
    declared = {canonicalize_name(r.name) for r in requirements if "dev" not in str(r.marker)}
    modules = {name.partition(".")[0] for name in imported_modules()}
    # Triton comes with torch, whose ONNX exporter is what imports onnxscript.
    modules = modules - {*sys.stdlib_module_names, "gmiou_mmrotate", "triton"} | {"onnxscript"}
    providers = metadata.packages_distributions()
    used = {name: set(map(canonicalize_name, providers.get(name, [name]))) for name in modules}
    assert [name for name, sources in used.items() if not sources & declared] == []
    # The configs name mmcv's ops and transforms, which the code does not import.
    assert declared - set().union(*used.values()) <= {"onedl-mmcv"}


def test_a_plain_install_asks_for_neither_torch_nor_openmmlab(distribution):
    plain = [line for line in distribution.requires if "extra ==" not in line]
    assert [line for line in plain if re.match("torch|triton|mm|onedl", line)] == []


def test_the_package_and_the_dota_commands_load_nothing_heavy():
    code = """
import sys
import gmiou_mmrotate.cli.convert, gmiou_mmrotate.cli.eval
import gmiou_mmrotate.cli.merge, gmiou_mmrotate.cli.split
print(sorted({"torch", "mmengine", "mmcv", "numba"} & set(sys.modules)))
"""
    assert run_python(code) == "[]\n"


@pytest.mark.parametrize(
    "imports",
    [
        "import gmiou_mmrotate, mmrotate.registry",
        "import mmrotate.registry, gmiou_mmrotate",
        "import mmengine; mmengine.Config.fromstring("
        "'custom_imports = dict(imports=[\"gmiou_mmrotate\"])', '.py')",
    ],
    ids=["ours first", "theirs first", "custom_imports"],
)
def test_types_register_however_the_package_is_imported(imports):
    code = f"""
{imports}
from mmengine import registry
coder = registry.TASK_UTILS.build(dict(type="DCLCoder", bits=6))
from gmiou_mmrotate import DCLCoder
from gmiou_mmrotate.registry import NAMES
print(type(coder) is DCLCoder, coder.encode_size)
print([n for n, (_, r) in NAMES.items() if r and n not in getattr(registry, r).module_dict])
"""
    assert run_python(code).splitlines()[-2:] == ["True 6", "[]"]
