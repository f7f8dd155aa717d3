"""Measures of the rectangles themselves: exact IoU with its penalties, and IoU by pixels."""

import math

import torch
from torch import Tensor

from gmiou_mmrotate.functional.intersection import intersection_area
from gmiou_mmrotate.functional.pairs import Pair, into_frame


def _iou_and_union(pair: Pair, common: Tensor) -> tuple[Tensor, Tensor]:
    area_p, area_t = pair.wp * pair.hp, pair.wt * pair.ht
    common = common.relu().minimum(area_p.minimum(area_t))
    union = area_p + area_t - common
    return common / union, union


def _enclosing_sides(pair: Pair) -> Tensor:
    """The stacked sides of the least rectangle along the target's axes that holds both boxes."""
    turned = torch.stack((pair.cos, pair.sin)).abs()
    pred, target = pair.wp * turned + pair.hp * turned.flip(0), torch.stack((pair.wt, pair.ht))
    apart = torch.stack((pair.u, pair.v)).abs() + (pred + target) / 2
    return apart.maximum(pred.maximum(target))


def _penalty(pair: Pair, penalty: str, iou: Tensor, union: Tensor) -> Tensor:
    width, height = _enclosing_sides(pair).unbind()
    if penalty == "giou":
        return 1 - union / (width * height)
    distance = (pair.u.square() + pair.v.square()) / (width.square() + height.square())
    if penalty == "diou":
        return distance
    # Name the prediction's sides so that it is within 45 degrees of the target.
    swap = pair.sin.abs() > pair.cos.abs()
    w, h = torch.where(swap, pair.hp, pair.wp), torch.where(swap, pair.wp, pair.hp)
    if penalty == "eiou":
        return distance + ((w - pair.wt) / width).square() + ((h - pair.ht) / height).square()
    aspect = (4 / math.pi**2) * (pair.wt.atan2(pair.ht) - w.atan2(h)).square()
    weight = aspect.detach() / (1 - iou + aspect).detach().clamp(min=1e-7)
    return distance + weight * aspect


def iou_and_penalty(pair: Pair, penalty: str | None) -> tuple[Tensor, Tensor | None]:
    zero = torch.zeros_like(pair.u)
    pred = torch.stack((pair.u, pair.v, pair.wp, pair.hp, pair.sin.atan2(pair.cos)), dim=-1)
    target = torch.stack((zero, zero, pair.wt, pair.ht, zero), dim=-1)
    iou, union = _iou_and_union(pair, intersection_area(pred, target))
    return iou, _penalty(pair, penalty, iou, union) if penalty else None


def _coverage(position: Tensor, side: Tensor, footprint: Tensor) -> Tensor:
    """The share of a pixel, this wide and at this position, that lies within ±side/2."""
    plateau = (side / footprint).clamp(max=1)
    return (
        ((side + footprint) / (2 * footprint) - position.abs() / footprint).relu().minimum(plateau)
    )


def piou(pair: Pair, pixels: int) -> Tensor:
    """Lays `pixels` x `pixels` pixels over the target and counts those in the prediction."""
    grid = torch.arange(pixels, device=pair.u.device, dtype=pair.u.dtype)
    grid = ((grid + 0.5) / pixels - 0.5).view(-1, *[1] * pair.u.dim())
    x, y = grid * pair.wt - pair.u, grid * pair.ht - pair.v
    along, across = into_frame(x[:, None], y[None], pair.cos, pair.sin)
    w, h = pair.wt / pixels, pair.ht / pixels
    inside = _coverage(along, pair.wp, (w * pair.cos).hypot(h * pair.sin))
    inside = inside * _coverage(across, pair.hp, (w * pair.sin).hypot(h * pair.cos))
    return _iou_and_union(pair, inside.sum((0, 1)) * w * h)[0]
