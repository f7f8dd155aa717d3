"""What is installed, and what importing it does."""

import ast
import re
import subprocess
import sys
import zipfile
from importlib import import_module, metadata
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import gmiou_mmrotate
from gmiou_mmrotate import GmiouError, __version__, config_path
from gmiou_mmrotate.registry import NAMES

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
    assert declared <= set().union(*used.values())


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


CUSTOM_IMPORTS = """import mmengine
mmengine.Config.fromstring('custom_imports = dict(imports=["gmiou_mmrotate"])', ".py")"""


@pytest.mark.parametrize(
    "imports",
    [f"import gmiou_mmrotate\n{CUSTOM_IMPORTS}", f"import mmengine.runner\n{CUSTOM_IMPORTS}"],
    ids=["ours first", "theirs first"],
)
def test_types_and_weight_sources_register_however_the_package_is_imported(imports):
    code = f"""
{imports}
from mmengine.registry import MODELS
from mmengine.runner import CheckpointLoader
found = MODELS.get("GMIoULoss")
from gmiou_mmrotate import GMIoULoss
print(found is GMIoULoss, CheckpointLoader._get_checkpoint_loader("hf://a/b").__name__)
"""
    assert run_python(code).splitlines()[-1] == "True load_from_safetensors"


@pytest.mark.parametrize("scope", ["mmengine", "mmdet", "mmrotate"])
def test_every_scope_holds_the_real_classes(scope):
    registries = import_module(f"{scope}.registry")
    for name, (_, kind) in NAMES.items():
        if kind:
            found = getattr(registries, kind).get(name)
            assert isinstance(found, type) and found is getattr(gmiou_mmrotate, name)


def test_editors_see_every_lazy_name():
    tree = ast.parse((PACKAGE / "__init__.py").read_bytes())
    (block,) = (node for node in tree.body if isinstance(node, ast.If))
    seen = {alias.name: line.module for line in block.body for alias in line.names}
    assert set(seen) == set(NAMES) == set(gmiou_mmrotate.__all__) - {"GmiouError", "config_path"}
    for name, module in seen.items():
        assert getattr(import_module(module), name) is getattr(gmiou_mmrotate, name)


def test_slicing_needs_no_torch_and_a_loss_no_openmmlab():
    code = """
import sys
import gmiou_mmrotate.inference.slicer, gmiou_mmrotate.inference.folder
print("torch" in sys.modules)
from gmiou_mmrotate import GMIoULoss, RotatedBoxLoss
print([name for name in sys.modules if name.startswith(("mmengine", "mmcv", "mmdet", "mmrotate"))])
"""
    assert run_python(code) == "False\n[]\n"
