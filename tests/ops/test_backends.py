import os
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gmiou_mmrotate
from gmiou_mmrotate import ops
from gmiou_mmrotate.ops import backends, trial
from gmiou_mmrotate.ops.layout import AnchorsAndBoxes
from tests.boxes import random_boxes, retina_anchors


def python(*arguments, cwd=None, **variables):
    command, environment = [sys.executable, *arguments], os.environ | variables
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def triton():
    if not backends.has_triton():
        pytest.skip("needs a recent triton")
    return sys.modules["triton"]


def test_importing_ops_loads_no_compiler():
    code = "import sys, gmiou_mmrotate.ops; print({'numba', 'triton'} & set(sys.modules))"
    assert python("-c", code).strip() == "set()"


def test_a_changed_formula_is_not_served_from_numbas_cache(tmp_path):
    package = Path(gmiou_mmrotate.__file__).parent
    copy = Path(shutil.copytree(package, tmp_path / package.name))
    code = "import torch; from gmiou_mmrotate import ops; b = torch.ones(1, 5)\n"
    code += "print(ops.box_iou(b, b, aligned=True).item())"
    assert float(python("-c", code, cwd=tmp_path)) == 1
    formulas = copy / "ops" / "formulas.py"
    formulas.write_text(formulas.read_text().replace("(ratio, 1.0)", "(ratio, 0.25)"))
    assert float(python("-c", code, cwd=tmp_path)) == 0.25


def mean_iou(boxes):
    return ops.box_iou(boxes[0], boxes[0]).mean()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_loader_workers_can_use_the_ops():
    boxes = [random_boxes(50, 100)]
    expected = mean_iou(boxes)
    loader = torch.utils.data.DataLoader(
        boxes, num_workers=1, collate_fn=mean_iou, multiprocessing_context="fork", timeout=60
    )
    assert list(loader) == [expected]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU itself")
def test_triton_kernels_pass_the_same_tests_under_the_interpreter(triton):
    if triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("this interpreter's loops fail with this NumPy")
    options = [
        "-q",
        "-k",
        "not full_size and not any_scale and not mmcv_ext",
        "-p",
        "no:cacheprovider",
    ]
    here = Path(__file__)
    python("-m", "pytest", here.parent, f"--ignore={here}", *options, TRITON_INTERPRET="1")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU itself")
@pytest.mark.parametrize("capability", [75, 90])
@pytest.mark.parametrize("horizontal", [True, False])
def test_triton_kernels_compile_once_for_all_sizes(capability, horizontal, triton, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from gmiou_mmrotate.ops import cuda

    compiled, run = set(), triton.JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        compiled.add(run(self, *arguments, warmup=True, **options))

    gpu = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps a target for each device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", gpu)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    for count in (1, 16, 33):
        boxes, anchors = random_boxes(count + 1)[1:], retina_anchors(32)[0][count:]
        order = torch.arange(count)
        batch = AnchorsAndBoxes(anchors, boxes, torch.tensor([0, count]).int(), order > 9)
        cuda.pairwise_iou(anchors, boxes, False, False)
        cuda.aligned_iou(boxes.double(), boxes.double(), False, True)
        cuda.survivors(boxes, order, order.int(), 0.1)
        cuda.match_max_iou(batch, horizontal, 0.5, 0.5, 0.4, 0.0)
        cuda.match_adaptive(batch, horizontal, 0.5, (len(anchors) - count, count), count)
    by_name = {kernel.name: kernel for kernel in compiled}
    assert len(compiled) == len(by_name)
    assert set(by_name) == kernel_names()
    assert all(kernel.asm["cubin"] for kernel in compiled)
    assert all(f".target sm_{capability}" in kernel.asm["ptx"] for kernel in compiled)
    for name in ("_pairwise", "_compare", "_match", "_rescue", "_claim_candidates"):
        assert "div.rn.f32" in by_name[name].asm["ptx"]  # the exact division


def kernel_names():
    files = (Path(ops.__file__).parent / "cuda").glob("*.py")
    return {name for file in files for name in re.findall(r"@kernel\ndef (\w+)", file.read_text())}


@pytest.fixture
def launches(triton, monkeypatch):
    """The name and grid of each Triton kernel that is launched. None of them runs."""
    noted = []
    monkeypatch.setattr(
        triton.JITFunction, "run", lambda self, *_, grid, **__: noted.append((self.__name__, grid))
    )
    monkeypatch.setattr(backends, "kernels_for", lambda _: import_module("gmiou_mmrotate.ops.cuda"))
    return noted


def test_the_trial_launches_every_kernel(launches):
    for job in trial.jobs(torch.device("cpu")).values():
        job(import_module("gmiou_mmrotate.ops.cuda"))
    assert {name for name, _ in launches} == kernel_names()
    assert dict(launches)["_match"][2] > 1


def test_an_assigner_takes_six_launches_and_shares_out_a_crowd(launches):
    class NotingTorch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if not (op.is_view or "empty" in str(op)):
                launches.append((str(op), None))
            return op(*args, **(kwargs or {}))

    anchors, sizes = retina_anchors(64)
    batch = random_boxes(2000), torch.tensor([0, 2000]).int(), torch.zeros(2000).bool()
    for assign in (
        partial(ops.assign_adaptive, anchors, sizes),
        partial(ops.assign_max_iou, anchors),
    ):
        assign(*batch)
        launches.clear()
        with NotingTorch():
            assign(*batch)
        assert len(launches) == 6
    assert dict(launches)["_match"][2] == 16
