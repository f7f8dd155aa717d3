"""Measures of the rectangles themselves: exact IoU with its penalties, and IoU by pixels."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from gmiou_mmrotate.functional.intersection import edge_integral
from gmiou_mmrotate.functional.pairs import Pair, area, squared_length


class _AreaInUnitSquare(torch.autograd.Function):
    """The area that an outline of (2, corners, ...) has within |x|, |y| <= 1/2.

    The area grows by the outward motion of the outline inside the square. Saying so takes a tenth
    of the launches that differentiating `edge_integral` does.
    """

    @staticmethod
    def forward(ctx: Any, outline: Tensor) -> Tensor:
        ctx.save_for_backward(outline)
        (x, y), (next_x, next_y) = outline.unbind(), outline.roll(1, 1).unbind()
        return edge_integral(x, y, next_x, next_y, 0.5, 0.5).sum(0).clamp(0, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (outline,) = ctx.saved_tensors
        edge = outline.roll(1, 1) - outline
        # How far along each edge the square's sides are met: 0 / 0 for an edge on a side.
        met = (torch.stack((-0.5 - outline, 0.5 - outline)) / edge).nan_to_num(0).clamp(0, 1)
        enter, leave = met.amin(0).amax(0), met.amax(0).amin(0)
        run, rise = edge.unbind()
        push = torch.stack((-rise, run)) * ((leave - enter).relu() * gradient)
        on_end = push * enter.lerp(leave, 0.5)
        return push - on_end + on_end.roll(-1, 1)


def _iou(pair: Pair, covered: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU and the union, from the share of the target that the prediction covers."""
    area_t = area(pair.target)
    common = covered * area_t
    union = area(pair.pred) + (area_t - common)
    return hardtanh(common / union, 0.0, 1.0), union


def _covered(pair: Pair, offset: Tensor, turn: Tensor) -> Tensor:
    cos, sin = turn.unbind()
    along, across = (torch.stack((turn, torch.stack((-sin, cos)))) * pair.pred[:, None]).unbind()
    diagonals = torch.stack((along + across, across - along), dim=1)
    outline = offset[:, None].add(torch.cat((diagonals, -diagonals), dim=1), alpha=0.5)
    return _AreaInUnitSquare.apply(outline / pair.target[:, None])


def iou_and_penalty(pair: Pair, penalty: str | None) -> tuple[Tensor, Tensor | None]:
    offset, turn = pair.offset(pair.target_angle), pair.turn()
    iou, union = _iou(pair, _covered(pair, offset, turn))
    if penalty is None:
        return iou, None

    # The sides of the least rectangle along the target's axes that holds both boxes.
    cos, sin = turn.abs().unbind()
    swapped = pair.pred.flip(0)
    reach = pair.pred * cos + swapped * sin
    hull = (offset.abs() + (reach + pair.target) / 2).maximum(reach.maximum(pair.target))
    if penalty == "giou":
        return iou, 1 - union / area(hull)
    distance = squared_length(offset) / squared_length(hull)
    if penalty == "diou":
        return iou, distance

    # Name the prediction's sides so that it is within 45 degrees of the target.
    sides = torch.where(sin > cos, swapped, pair.pred)
    if penalty == "eiou":
        return iou, distance + squared_length((sides - pair.target) / hull)
    slopes = torch.atan2(*pair.target.unbind()) - torch.atan2(*sides.unbind())
    aspect = (4 / math.pi**2) * slopes.square()
    weight = aspect.detach() / (1 - iou + aspect).detach().clamp(min=1e-7)
    return iou, distance + weight * aspect


def piou(pair: Pair, pixels: int) -> Tensor:
    """Lays `pixels` x `pixels` pixels over the target and counts those in the prediction."""
    grid = torch.arange(pixels, device=pair.unit.device, dtype=pair.unit.dtype)
    grid = ((grid + 0.5) / pixels - 0.5).view(-1, *[1] * pair.pred.dim())
    # The target's two sides, and then its pixels, in the prediction's frame.
    cos, sin = pair.turn().unbind()
    w, h = pair.target.unbind()
    along, across = w * torch.stack((cos, -sin)), h * torch.stack((sin, cos))
    # Measured in pixel widths, so that the many pixels take the fewest steps.
    width = along.hypot(across) / pixels
    centre, half_side = pair.offset(pair.pred_angle) / width, pair.pred / (2 * width)
    position = (grid * (along / width) - centre)[:, None] + grid * (across / width)
    inside = hardtanh(half_side + position, -0.5, 0.5) + hardtanh(half_side - position, -0.5, 0.5)
    in_w, in_h = inside.unbind(2)
    return _iou(pair, (in_w * in_h).mean((0, 1)))[0]
