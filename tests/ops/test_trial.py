"""The choice of kernels. A made-up GPU holds CPU tensors, and its kernels are copies of Numba's."""

import os
import random
import sys
import warnings
from functools import cache
from types import ModuleType

import numpy as np
import pytest
import torch

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.ops import backends, cpu, trial

CPU, GPU = torch.device("cpu"), "cuda:0"


@pytest.fixture
def gpu_kernels(monkeypatch):
    kernels, jobs = ModuleType("gmiou_mmrotate.ops.cuda"), trial.jobs
    vars(kernels).update({name: getattr(cpu, name) for name in cpu.__all__})
    monkeypatch.setitem(sys.modules, kernels.__name__, kernels)
    monkeypatch.setattr(trial, "jobs", lambda device: jobs(CPU))
    monkeypatch.setattr(backends, "has_triton", lambda: True)
    monkeypatch.setattr(backends, "_choose", cache(backends._choose.__wrapped__))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.delenv("GMIOU_KERNELS", raising=False)
    return kernels


def choose_twice():
    """The choice, and the warnings of two calls."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        choice = backends.choose(GPU)
        assert backends.describe_kernels("cuda") == str(choice)
    return choice, [str(warning.message) for warning in caught]


def test_right_kernels_are_kept_and_no_generator_moves(gpu_kernels):
    def states():
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()

    before = states()
    choice, warned = choose_twice()
    assert (choice.kernels, str(choice), warned) == (gpu_kernels, "Triton on CUDA", [])
    assert states() == before


def raising(result):
    raise RuntimeError("at 12:4:\n  source code") from OSError("PTX needs\nsm_70")


def one_wrong(result):
    flat = result.view(-1)
    flat[-1] = ~flat[-1] if not result.is_floating_point() else flat[-1] + 0.001
    return result


@pytest.mark.parametrize("name", cpu.__all__)
@pytest.mark.parametrize(
    "spoil", [raising, one_wrong, torch.zeros_like, torch.ones_like, lambda x: x * torch.nan]
)
def test_a_faulty_kernel_gives_way_to_the_cpus_with_one_warning(gpu_kernels, name, spoil):
    def faulty(*arguments):
        result = getattr(cpu, name)(*arguments)
        return (spoil(result[0]), result[1]) if isinstance(result, tuple) else spoil(result)

    setattr(gpu_kernels, name, faulty)
    choice, [warning] = choose_twice()
    assert (choice.kernels, choice.failed) == (cpu, True)
    ending = "raised OSError: PTX needs sm_70" if spoil is raising else "differs from the CPU's"
    assert warning.endswith(ending)


@pytest.mark.parametrize(
    ("source", "reason", "failed"),
    [
        ("raise ModuleNotFoundError", "need Triton 3.6", False),
        ("__version__ = '2.0.0'", "need Triton 3.6", False),
        ("raise ImportError('GLIBC_2.28 not found')", "GLIBC_2.28", True),
    ],
)
def test_a_missing_old_or_broken_triton(source, reason, failed, tmp_path, monkeypatch):
    (tmp_path / "triton.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "triton", None)  # so that it is put back as it was
    del sys.modules["triton"]
    with pytest.warns(UserWarning, match=reason):
        choice = backends._choose.__wrapped__(torch.device(GPU))
    assert (choice.kernels, choice.failed) == (cpu, failed)


def test_the_cpus_kernels_can_be_forced(gpu_kernels, monkeypatch):
    monkeypatch.setenv("GMIOU_KERNELS", "cpu")
    choice, warned = choose_twice()
    assert (choice.kernels, choice.failed, warned) == (cpu, False, [])
    assert str(choice) == "Numba on the CPU (GMIOU_KERNELS=cpu)"


@pytest.mark.parametrize("on", ["cpu", GPU])
def test_an_unknown_setting_is_refused(gpu_kernels, monkeypatch, on):
    monkeypatch.setenv("GMIOU_KERNELS", "numba")
    with pytest.raises(GmiouError, match="GMIOU_KERNELS must be auto or cpu, got 'numba'"):
        backends.choose(on)


def test_rounding_cannot_fail_the_trial(monkeypatch):
    expected, exact = [job(cpu) for job in trial.jobs(CPU).values()], trial.scattered_boxes
    generator = torch.Generator().manual_seed(0)

    def disturbed(count, side):
        # About ten times the rounding of a coordinate.
        return exact(count, side) + 4e-5 * (2 * torch.rand(count, 5, generator=generator) - 1)

    monkeypatch.setattr(trial, "scattered_boxes", disturbed)
    for _ in range(100):
        for job, right in zip(trial.jobs(CPU).values(), expected, strict=True):
            assert trial.agree(job(cpu), right)


def test_the_real_kernels_pass(device):
    if device == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("on the CPU, Triton's kernels need its interpreter")
    assert str(backends.try_triton(torch.device(device))) == "Triton on CUDA"
