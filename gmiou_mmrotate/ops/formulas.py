"""The overlap of two boxes, written once for both compilers.

Nothing here runs as it stands: `compile_formulas` binds `xp` to Numba's or Triton's maths.
"""

from typing import Any, TypeAlias

from gmiou_mmrotate.functional.intersection import edge_integral

xp: Any = None
Real: TypeAlias = Any  # a number in Numba, a block of them in Triton
Box: TypeAlias = Any  # what `describe` returns


def describe(x: Real, y: Real, w: Real, h: Real, angle: Real) -> Box:
    """A box's centre, the half sides of the upright box around it, its own, and its direction."""
    half_w = xp.maximum(0.5 * w, 0.0)
    half_h = xp.maximum(0.5 * h, 0.0)
    cos = xp.cos(angle)
    sin = xp.sin(angle)
    reach_x = half_w * xp.abs(cos) + half_h * xp.abs(sin)
    reach_y = half_w * xp.abs(sin) + half_h * xp.abs(cos)
    return x, y, reach_x, reach_y, half_w, half_h, cos, sin


def may_meet(a: Box, b: Box) -> Real:
    """Whether the upright boxes around the two overlap. Reads the first four fields only."""
    return (xp.abs(a[0] - b[0]) < a[2] + b[2]) & (xp.abs(a[1] - b[1]) < a[3] + b[3])


def holds_centre(box: Box, other: Box) -> Real:
    x, y, _, _, half_w, half_h, cos, sin = box
    dx = other[0] - x
    dy = other[1] - y
    return (xp.abs(dx * cos + dy * sin) < half_w) & (xp.abs(dy * cos - dx * sin) < half_h)


def _shared_length(distance: Real, half_a: Real, half_b: Real) -> Real:
    # In this form, the length within a longer box does not depend on where in it.
    length = xp.minimum(half_a + half_b - xp.abs(distance), 2.0 * xp.minimum(half_a, half_b))
    return xp.where(xp.abs(distance) < half_a + half_b, length, 0.0)


def _rotated_intersection(a: Box, b: Box) -> Real:
    ax, ay, _, _, aw, ah, a_cos, a_sin = a
    bx, by, _, _, bw, bh, b_cos, b_sin = b
    dx = ax - bx
    dy = ay - by
    # Rounded above 1, the cosine would keep a box from lying within itself.
    cos = xp.clamp(a_cos * b_cos + a_sin * b_sin, -1.0, 1.0)
    sin = a_sin * b_cos - a_cos * b_sin
    # In b's frame, a's corners are (x, y) ± (px, py) and (x, y) ± (qx, qy).
    x = dx * b_cos + dy * b_sin
    y = dy * b_cos - dx * b_sin
    px = aw * cos - ah * sin
    py = aw * sin + ah * cos
    qx = aw * cos + ah * sin
    qy = aw * sin - ah * cos
    area = (
        edge_integral(x + px, y + py, x + qx, y + qy, bw, bh)
        + edge_integral(x + qx, y + qy, x - px, y - py, bw, bh)
        + edge_integral(x - px, y - py, x - qx, y - qy, bw, bh)
        + edge_integral(x - qx, y - qy, x + px, y + py, bw, bh)
    )
    # That sum carries rounding noise, but assignment turns on exact zeros and exact ties. So the
    # four separating axes settle the boxes that lie apart, or one within the other.
    gap_x, span_x = xp.abs(x), aw * xp.abs(cos) + ah * xp.abs(sin)
    gap_y, span_y = xp.abs(y), aw * xp.abs(sin) + ah * xp.abs(cos)
    gap_u, span_u = xp.abs(dx * a_cos + dy * a_sin), bw * xp.abs(cos) + bh * xp.abs(sin)
    gap_v, span_v = xp.abs(dy * a_cos - dx * a_sin), bw * xp.abs(sin) + bh * xp.abs(cos)
    meet = (gap_x < bw + span_x) & (gap_y < bh + span_y)
    meet = meet & (gap_u < aw + span_u) & (gap_v < ah + span_v)
    a_within = (gap_x + span_x <= bw) & (gap_y + span_y <= bh)
    b_within = (gap_u + span_u <= aw) & (gap_v + span_v <= ah)
    smaller = 4.0 * xp.minimum(aw * ah, bw * bh)
    return xp.where(meet, xp.where(a_within | b_within, smaller, xp.minimum(area, smaller)), 0.0)


def overlap(a: Box, b: Box, horizontal: bool, over_first: bool) -> Real:
    """The intersection over the union, or over `a`: in [0, 1], and 0 for a degenerate box."""
    if horizontal:
        common = _shared_length(a[0] - b[0], a[2], b[2]) * _shared_length(a[1] - b[1], a[3], b[3])
        area_a = 4.0 * (a[2] * a[3])
        area_b = 4.0 * (b[2] * b[3])
    else:
        common = _rotated_intersection(a, b)
        area_a = 4.0 * (a[4] * a[5])
        area_b = 4.0 * (b[4] * b[5])
    ratio = xp.divide(common, area_a if over_first else area_a + area_b - common)
    return xp.where(ratio > 0.0, xp.minimum(ratio, 1.0), 0.0)
