"""A prediction as its target sees it: the one form of two boxes that every measure starts from."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import threshold

# A pair's greatest length becomes _SPAN and no side is less than 1 / _SPAN. Fourth powers of the
# sides, and their gradients, then stay well inside float32.
_SPAN = 1e3
_LEAST_EXTENT = 1e-24


class Pair(NamedTuple):
    """Two boxes, free of position, direction and scale. Every field has the batch's shape."""

    wp: Tensor
    hp: Tensor
    wt: Tensor
    ht: Tensor
    # The prediction's centre in the target's frame.
    u: Tensor
    v: Tensor
    # Of the prediction's angle less the target's.
    cos: Tensor
    sin: Tensor
    # What the lengths above were divided by. It has no gradient, and a ratio needs none from it.
    unit: Tensor

    def offset_in_pred_frame(self) -> tuple[Tensor, Tensor]:
        return into_frame(self.u, self.v, self.cos, self.sin)


def into_frame(x: Tensor, y: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """The vector (x, y) along the axes of a box whose angle has this cosine and sine."""
    return x * cos + y * sin, y * cos - x * sin


class _FromHalf(torch.autograd.Function):
    """To float32, with a gradient that saturates: a needle's true one is beyond float16."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor) -> Tensor:
        return boxes.float()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        limit = torch.finfo(torch.float16).max
        return gradient.clamp(-limit, limit).half()


def widen(values: Tensor) -> Tensor:
    """`values` in float32 or better. Autocast narrows no elementwise op, so they stay so."""
    return values if values.dtype == torch.float64 else values.float()


def _columns(boxes: Tensor) -> tuple[Tensor, ...]:
    if boxes.shape[-1:] != (5,):
        raise ValueError(f"boxes must be (..., 5): cx, cy, w, h, radians; got {tuple(boxes.shape)}")
    return (_FromHalf.apply(boxes) if boxes.dtype == torch.float16 else widen(boxes)).unbind(-1)


def pair_up(pred: Tensor, target: Tensor) -> Pair:
    """Relate `(..., 5)` boxes that broadcast. Sides are at least 1e-6 of the pair's extent."""
    if pred.shape[:-1] != target.shape[:-1]:
        pred, target = torch.broadcast_tensors(pred, target)
    xp, yp, wp, hp, angle_p = _columns(pred)
    xt, yt, wt, ht, angle_t = _columns(target)
    # Stacked, these take one launch a step instead of six.
    lengths = torch.stack((wp, hp, wt, ht, xp - xt, yp - yt))
    unit = lengths.detach().abs().amax(0).clamp(min=_LEAST_EXTENT) / _SPAN
    sides, offset = (lengths / unit).split([4, 2])
    wp, hp, wt, ht = threshold(sides, 1 / _SPAN, 1 / _SPAN).unbind()
    dx, dy = offset.unbind()
    u, v = into_frame(dx, dy, angle_t.cos(), angle_t.sin())
    turn = angle_p - angle_t
    return Pair(wp, hp, wt, ht, u, v, turn.cos(), turn.sin(), unit)


def safe_sqrt(values: Tensor) -> Tensor:
    """A root with a finite slope at 0, for values that rounding can make negative."""
    return threshold(values, 1e-12, 1e-12).sqrt()
