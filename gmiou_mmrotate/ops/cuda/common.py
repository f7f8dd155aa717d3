"""The shared formulas under Triton, and how every kernel is compiled and launched."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl

from gmiou_mmrotate.ops import compiling


@triton.jit
def _clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    # `tl.clamp` does not compile for Hopper in float64 when its bounds are symmetric.
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _divide(part: tl.tensor, whole: tl.tensor) -> tl.tensor:
    # In float32, `/` is approximate, which could carry an IoU across a threshold.
    return tl.math.div_rn(part, whole) if part.dtype == tl.float32 else part / whole


_xp = ModuleType("xp")
vars(_xp).update(clamp=_clamp, divide=_divide, __getattr__=lambda name: getattr(tl, name))
# Triton looks up the names in annotations too.
_types = [name for module in compiling.FORMULA_MODULES for name in vars(module) if name.istitle()]
_annotations = dict.fromkeys([*_types, "bool", "float"], tl.tensor)
_formulas = compiling.compile_formulas(triton.jit, xp=_xp, tl=tl, **_annotations)
describe, may_meet, overlap = (_formulas[name] for name in ("describe", "may_meet", "overlap"))
holds_centre = _formulas["holds_centre"]


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, but no size or alignment of an argument brings a new compilation."""
    parameters = inspect.signature(function).parameters.values()
    variable = [p.name for p in parameters if p.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=variable)


def launch(function: Any, grid: tuple[int, ...], *arguments: Any, warps: int = 4) -> None:
    """Run a kernel on the device of its first argument."""
    with torch.cuda.device_of(arguments[0]):
        # Fused multiply-adds would turn exact zeros, as of the angle between twins, into noise.
        function[grid](*arguments, num_warps=warps, enable_fp_fusion=False)


def blocks(count: int, size: int) -> int:
    return -(-count // size)


@triton.jit
def load_box(boxes: tl.tensor, rows: tl.tensor, valid: tl.tensor) -> tl.tuple:
    """Those `rows` of (N, 5) boxes, described. An invalid row gives an empty box."""
    at = boxes + rows.to(tl.int64) * 5
    x = tl.load(at, valid, 0.0)
    y = tl.load(at + 1, valid, 0.0)
    w = tl.load(at + 2, valid, 0.0)
    h = tl.load(at + 3, valid, 0.0)
    return describe(x, y, w, h, tl.load(at + 4, valid, 0.0))


@triton.jit
def load_bounds(boxes: tl.tensor, rows: tl.tensor, valid: tl.tensor) -> tl.tuple:
    """Enough for `may_meet`, with no trigonometry: a square that holds the box at any angle."""
    x, y, _, _, half_w, half_h, _, _ = load_box(boxes, rows, valid)
    radius = tl.sqrt(half_w * half_w + half_h * half_h)
    return x, y, radius, radius


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0
