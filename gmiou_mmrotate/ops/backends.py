"""Chooses a device's kernels."""

import warnings
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

OLDEST_TRITON = (3, 6)


def has_triton() -> bool:
    try:
        version = import_module("triton").__version__
    except ImportError:
        return False
    return tuple(int(part) for part in version.split(".")[:2]) >= OLDEST_TRITON


@cache
def kernels_for(device: torch.device) -> ModuleType:
    """`ops.cuda` or `ops.cpu`, which offer the same functions."""
    if device.type == "cuda" and has_triton():
        return import_module("gmiou_mmrotate.ops.cuda")
    if device.type != "cpu":
        warnings.warn(
            f"rotated ops on {device} run through the CPU, which is slower; their GPU kernels need "
            f"CUDA and triton {'.'.join(map(str, OLDEST_TRITON))} or later",
            stacklevel=3,
        )
    return import_module("gmiou_mmrotate.ops.cpu")


def describe_kernels(device: torch.device | str) -> str:
    """Which kernels serve `device`, as a phrase for a log."""
    on_gpu = kernels_for(torch.device(device)).__name__.endswith("cuda")
    return "Triton on CUDA" if on_gpu else "Numba on the CPU"
