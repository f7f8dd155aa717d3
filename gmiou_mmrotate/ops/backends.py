"""Chooses a device's kernels, and hands the shared formulas to their compiler."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import torch

from gmiou_mmrotate.functional import intersection
from gmiou_mmrotate.ops import pairs

FORMULA_MODULES = (intersection, pairs)
OLDEST_TRITON = (3, 6)


def compile_formulas(jit: Callable[..., Any], **names: Any) -> dict[str, Any]:
    """The formulas by name, each wrapped in `jit` and seeing `names` as its globals."""
    scope = {"__name__": pairs.__name__, **names}
    for module in FORMULA_MODULES:
        for name, formula in inspect.getmembers(module, inspect.isfunction):
            scope[name] = jit(FunctionType(formula.__code__, scope, name))
    return scope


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
