"""The one form of two boxes that every measure starts from.

On a GPU, eager time is the count of launches. So what comes in twos, such as a box's sides, is
stacked on a leading axis, and the target stays out of the prediction's backward pass.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import threshold

# A pair's greatest length becomes _SPAN and no side is less than 1 / _SPAN. Fourth powers of the
# sides, and their gradients, then stay well inside float32.
_SPAN = 1e3
_LEAST_EXTENT = 1e-24


def direction(angle: Tensor) -> Tensor:
    """The stacked cosine and sine."""
    return torch.stack((angle.cos(), angle.sin()))


def squared_length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(0)


def area(sides: Tensor) -> Tensor:
    # Not `prod`, whose backward pass synchronises.
    w, h = sides.unbind()
    return w * h


class Pair(NamedTuple):
    """A prediction and its target, free of position and scale."""

    # The sides (w, h), in units of `unit`: (2, ...) each.
    pred: Tensor
    target: Tensor
    # From the target's centre to the prediction's, as given: (2, ...).
    shift: Tensor
    pred_angle: Tensor
    target_angle: Tensor
    # It has no gradient, and a measure that is free of scale needs none from it.
    unit: Tensor

    def turn(self) -> Tensor:
        """The `direction` of the prediction in the target's frame."""
        return direction(self.pred_angle - self.target_angle)

    def offset(self, angle: Tensor) -> Tensor:
        """The shift in units of `unit`, along the axes of a box at this angle."""
        shift, sin = self.shift / self.unit, angle.sin()
        return shift * angle.cos() + shift.flip(0) * torch.stack((sin, -sin))

    def target_both_ways(self) -> Tensor:
        """(2, 2, ...): the target's sides that face (w, h), when parallel and when crossed."""
        return torch.stack((self.target, self.target.flip(0)))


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


def _parts(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    boxes = _FromHalf.apply(boxes) if boxes.dtype == torch.float16 else widen(boxes)
    centre, sides, angle = boxes.movedim(-1, 0).contiguous().split([2, 2, 1])
    return centre, sides, angle.squeeze(0)


def pair_up(pred: Tensor, target: Tensor) -> Pair:
    """Relate `(..., 5)` boxes that broadcast. Sides are at least 1e-6 of the pair's extent."""
    if not pred.shape[-1:] == target.shape[-1:] == (5,):
        shapes = f"{tuple(pred.shape)} and {tuple(target.shape)}"
        raise ValueError(f"boxes must be (..., 5): cx, cy, w, h, radians; got {shapes}")
    if pred.shape != target.shape:
        pred, target = torch.broadcast_tensors(pred, target)
    pred_centre, pred_sides, pred_angle = _parts(pred)
    target_centre, target_sides, target_angle = _parts(target)
    shift = pred_centre - target_centre
    extent = torch.cat((pred_sides, target_sides, shift)).detach().abs().amax(0)
    unit = extent.clamp(min=_LEAST_EXTENT) / _SPAN
    pred_sides = at_least(pred_sides / unit, 1 / _SPAN)
    target_sides = at_least(target_sides / unit, 1 / _SPAN)
    return Pair(pred_sides, target_sides, shift, pred_angle, target_angle, unit)


def at_least(values: Tensor, floor: float) -> Tensor:
    """`values.clamp(min=floor)`, with one launch in the backward pass instead of three."""
    return threshold(values, floor, floor)


def safe_sqrt(values: Tensor) -> Tensor:
    """A root with a finite slope at 0, for values that rounding can make negative."""
    return at_least(values, 1e-12).sqrt()
