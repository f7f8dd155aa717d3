"""The exact area common to two rotated boxes, with no vertex list and no sorting.

In the second box's frame that box is |x| <= W, |y| <= H. By Green's theorem the area is the
integral of clamp(y, -H, H) dx around the first box's outline, with x held to [-W, W].

`ops` compiles these functions for Numba and Triton by rebinding `xp`, so they keep to arithmetic,
literals, `xp.abs`, `xp.clamp` and `xp.where`, with positional arguments.
"""

from typing import Any

import torch as xp
from torch import Tensor


def _divisor(whole: Tensor) -> Tensor:
    """Where `whole` vanishes, so does the term that a fraction of it places: any number will do."""
    return xp.where(xp.abs(whole) > 1e-15, whole, 1.0)


def _fraction(part: Tensor, whole: Tensor) -> Tensor:
    return xp.clamp(part / whole, 0.0, 1.0)


def edge_integral(
    x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, half_w: Any, half_h: Any
) -> Tensor:
    """One edge's share of the integral, from (x0, y0) to (x1, y1). Elementwise."""
    run = _divisor(x1 - x0)
    rise = y1 - y0
    start_x = xp.clamp(x0, -half_w, half_w)
    end_x = xp.clamp(x1, -half_w, half_w)
    start_y = y0 + rise * _fraction(start_x - x0, run)
    end_y = y1 - rise * _fraction(x1 - end_x, run)
    # Along this piece clamp(y) rests at `first`, moves linearly, then rests at `last`.
    first = xp.clamp(start_y, -half_h, half_h)
    last = xp.clamp(end_y, -half_h, half_h)
    climb = _divisor(end_y - start_y)
    skew = _fraction(end_y - last, climb) - _fraction(first - start_y, climb)
    return 0.5 * (end_x - start_x) * (first + last + (last - first) * skew)
