"""Chooses a device's kernels: Triton's where they prove right, else the CPU's."""

import os
import warnings
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import torch

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.ops import trial

OLDEST_TRITON = (3, 6)
_CPU, _CUDA = "gmiou_mmrotate.ops.cpu", "gmiou_mmrotate.ops.cuda"


class Choice(NamedTuple):
    """`ops.cuda` or `ops.cpu`, which offer the same functions, and why a GPU got the latter."""

    kernels: ModuleType
    reason: str | None = None
    failed: bool = False  # Triton is there, but its kernels did not pass their trial

    def __str__(self) -> str:
        name = "Triton on CUDA" if self.kernels.__name__ == _CUDA else "Numba on the CPU"
        return f"{name} ({self.reason})" if self.reason else name


def has_triton() -> bool:
    try:
        version = import_module("triton").__version__
    except ModuleNotFoundError:
        return False
    return tuple(int(part) for part in version.split(".")[:2]) >= OLDEST_TRITON


def try_triton(device: torch.device) -> Choice:
    cpu = import_module(_CPU)
    try:
        if not has_triton():
            oldest = ".".join(map(str, OLDEST_TRITON))
            return Choice(cpu, f"the GPU kernels need Triton {oldest} or later")
        cuda = import_module(_CUDA)
    except Exception as error:
        return Choice(cpu, f"loading Triton raised {trial.summarise(error)}", failed=True)
    fault = trial.find_fault(cuda, cpu, device)
    return Choice(cpu, fault, failed=True) if fault else Choice(cuda)


@cache
def _choose(device: torch.device) -> Choice:
    setting = os.environ.get("GMIOU_KERNELS") or "auto"
    if setting.lower() not in ("auto", "cpu"):
        raise GmiouError(f"GMIOU_KERNELS must be auto or cpu, got {setting!r}")
    if device.type == "cpu":
        return Choice(import_module(_CPU))
    if setting.lower() == "cpu":
        return Choice(import_module(_CPU), "GMIOU_KERNELS=cpu")
    if device.type == "cuda":
        choice = try_triton(device)
    else:
        choice = Choice(import_module(_CPU), "the GPU kernels need CUDA")
    if choice.reason:
        message = f"rotated ops on {device} run on the CPU, which is slower: {choice.reason}"
        warnings.warn(message, stacklevel=1)
    return choice


def choose(device: torch.device | str) -> Choice:
    """Settled by the first call for each device."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return _choose(device)


def kernels_for(device: torch.device) -> ModuleType:
    return choose(device).kernels


def describe_kernels(device: torch.device | str) -> str:
    """Which kernels serve `device`, as a phrase for a log. On a GPU, the first call tries them."""
    return str(choose(device))
