import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gmiou_mmrotate
from gmiou_mmrotate import ops
from gmiou_mmrotate.ops import backends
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


def test_a_gpu_without_triton_uses_the_cpu_and_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(UserWarning, match="triton 3.6"):
        assert backends.kernels_for.__wrapped__(torch.device("cuda")).__name__.endswith(".cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU itself")
def test_triton_kernels_pass_the_same_tests_under_the_interpreter(triton):
    if triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("this interpreter's loops fail with this NumPy")
    options = ["-q", "-k", "not full_size and not any_scale", "-p", "no:cacheprovider"]
    here = Path(__file__)
    python("-m", "pytest", here.parent, f"--ignore={here}", *options, TRITON_INTERPRET="1")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU itself")
def test_triton_kernels_compile_for_hopper_once_for_all_sizes(triton, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from gmiou_mmrotate.ops import cuda

    compiled, run = set(), triton.JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        compiled.add(run(self, *arguments, warmup=True, **options))

    hopper = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", hopper)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    for count in (1, 16, 33):
        boxes, anchors = random_boxes(count + 1)[1:], retina_anchors(32)[0][count:]
        order = torch.arange(count)
        batch = anchors, boxes, torch.tensor([0, count]).int(), order > 9
        cuda.pairwise_iou(anchors, boxes, False, False)
        cuda.aligned_iou(boxes.double(), boxes.double(), False, True)
        cuda.survivors(boxes, order, order.int(), 0.1)
        cuda.match_anchors(*batch, cuda.hide_anchors(*batch, True, 0.5), True, 0.5, 0.4, 0.0)
        cuda.nearest_anchors(*batch[:3], order, anchors, count)
    assert len(compiled) == len({kernel.name for kernel in compiled}) == 9
    assert all(kernel.asm["cubin"] for kernel in compiled)
