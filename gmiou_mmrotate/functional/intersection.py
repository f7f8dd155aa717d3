"""The exact area common to two rotated boxes, with no vertex list and no sorting.

In the second box's frame that box is |x| <= W, |y| <= H. By Green's theorem the area is the
integral of clamp(y, -H, H) dx around the first box's outline, with x held to [-W, W].

`ops` compiles `edge_integral` and `_fraction` for Numba and Triton by rebinding `xp`, so those two
keep to arithmetic, literals, `xp.abs`, `xp.clamp` and `xp.where`, with positional arguments.
"""

import torch as xp
from torch import Tensor


def _fraction(part: Tensor, whole: Tensor) -> Tensor:
    """`part / whole` within [0, 1]. Where `whole` vanishes, so does the term this places."""
    return xp.clamp(part / xp.where(xp.abs(whole) > 1e-15, whole, 1.0), 0.0, 1.0)


def edge_integral(
    x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, half_w: Tensor, half_h: Tensor
) -> Tensor:
    """One edge's share of the integral, from (x0, y0) to (x1, y1). Elementwise."""
    run = x1 - x0
    rise = y1 - y0
    start_x = xp.clamp(x0, -half_w, half_w)
    end_x = xp.clamp(x1, -half_w, half_w)
    # Measuring each end from itself keeps the gradient right for an exactly vertical edge.
    start_y = y0 + rise * _fraction(start_x - x0, run)
    end_y = y1 - rise * _fraction(x1 - end_x, run)
    # Along this piece clamp(y) rests at `first`, moves linearly, then rests at `last`.
    first = xp.clamp(start_y, -half_h, half_h)
    last = xp.clamp(end_y, -half_h, half_h)
    climb = end_y - start_y
    skew = _fraction(end_y - last, climb) - _fraction(first - start_y, climb)
    return 0.5 * (end_x - start_x) * (first + last + (last - first) * skew)


def intersection_area(a: Tensor, b: Tensor) -> Tensor:
    """The area common to boxes `a` and `b`: (..., 5) each, broadcast, to (...). Differentiable.

    Rounding can leave it slightly outside [0, the smaller box's area].
    """
    ax, ay, aw, ah, a_angle = a.unbind(-1)
    bx, by, bw, bh, b_angle = b.unbind(-1)
    dx, dy, turn = ax - bx, ay - by, a_angle - b_angle
    b_cos, b_sin = b_angle.cos(), b_angle.sin()
    cos, sin = 0.5 * turn.cos(), 0.5 * turn.sin()

    def outline(centre: Tensor, along: Tensor, across: Tensor) -> Tensor:
        plus, minus = along + across, along - across
        return centre + xp.stack([plus, minus, -plus, -minus])

    x = outline(dx * b_cos + dy * b_sin, aw * cos, -ah * sin)
    y = outline(dy * b_cos - dx * b_sin, aw * sin, ah * cos)
    return edge_integral(x, y, x.roll(-1, 0), y.roll(-1, 0), 0.5 * bw, 0.5 * bh).sum(0)
