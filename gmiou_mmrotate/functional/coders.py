"""Boxes as offsets from anchors.

`OffsetCoder`'s numbers are those of MMRotate's `DeltaXYWHTRBBoxCoder` at `le90`. That coder copies
constants to the device on every call, which a CUDA graph cannot hold.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gmiou_mmrotate.functional.boxes import long_edge

_MAX_LOG_RATIO = math.log(1000 / 16)
_MIN_SIDE = 1e-3
_LEAST_STRETCH = 1e-5


def quarter_turn_residue(angles: Tensor) -> Tensor:
    """`angles` less the nearest multiple of 90 degrees."""
    return angles - (angles * (2 / math.pi)).round() * (math.pi / 2)


@dataclass(frozen=True)
class OffsetCoder:
    """Encodes and decodes `(..., 5)` boxes against anchors that broadcast with them.

    Args:
        scales: What each of the five offsets is divided by.
        edge_swap: Name a box's sides so that it is within 45 degrees of its anchor.
        project: Give the centre's offset in the anchor's frame, not the image's.
    """

    scales: tuple[float, ...] = (1.0,) * 5
    edge_swap: bool = True
    project: bool = True

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        ax, ay, aw, ah, anchor_angle = anchors.unbind(-1)
        x, y, w, h, angle = long_edge(boxes).unbind(-1)
        dx, dy = self._turn(x - ax, y - ay, -anchor_angle)
        turn = (angle - anchor_angle + math.pi / 2) % math.pi - math.pi / 2
        if self.edge_swap:
            residue = quarter_turn_residue(turn)
            swap = (turn - residue).abs() > math.pi / 4
            w, h, turn = torch.where(swap, h, w), torch.where(swap, w, h), residue
        log_w, log_h = (w.clamp(min=_MIN_SIDE) / aw).log(), (h.clamp(min=_MIN_SIDE) / ah).log()
        offsets = (dx / aw, dy / ah, log_w, log_h, turn)
        return torch.stack(self._scale(offsets, -1), dim=-1)

    def decode(self, anchors: Tensor, offsets: Tensor) -> Tensor:
        """The boxes, with their sides in either order and any angle."""
        ax, ay, aw, ah, anchor_angle = anchors.unbind(-1)
        dx, dy, log_w, log_h, turn = self._scale(offsets.unbind(-1), 1)
        dx, dy = self._turn(dx * aw, dy * ah, anchor_angle)
        w = aw * log_w.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
        h = ah * log_h.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
        return torch.stack((ax + dx, ay + dy, w, h, anchor_angle + turn), dim=-1)

    def _turn(self, x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        if not self.project:
            return x, y
        cos, sin = angle.cos(), angle.sin()
        return x * cos - y * sin, x * sin + y * cos

    def _scale(self, columns: tuple[Tensor, ...], power: int) -> list[Tensor]:
        return [c if s == 1 else c * s**power for c, s in zip(columns, self.scales, strict=True)]


def _log_shape(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`(s, u, v)`, for which `[[s + u, v], [v, s - u]]` is half the logarithm of the covariance."""
    log_w, log_h = boxes[..., 2:4].clamp(min=_MIN_SIDE).log().unbind(-1)
    stretch, angle = (log_w - log_h) / 2, 2 * boxes[..., 4]
    return (log_w + log_h) / 2, stretch * angle.cos(), stretch * angle.sin()


class LogCovarianceOffsets:
    """A box as its centre and the logarithm of its covariance, each less its anchor's.

    A box has one such code, with no boundary in the angle and no swap of sides. A square's code
    does not hold its angle.
    """

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        start = _log_shape(anchors)
        centre = (boxes[..., :2] - anchors[..., :2]) / start[0].exp()[..., None]
        shape = [ours - its for ours, its in zip(_log_shape(boxes), start, strict=True)]
        return torch.stack((*centre.unbind(-1), *shape), dim=-1)

    def decode(self, anchors: Tensor, offsets: Tensor) -> Tensor:
        """The boxes, long edge first."""
        log_side, anchor_u, anchor_v = _log_shape(anchors)
        centre = anchors[..., :2] + offsets[..., :2] * log_side.exp()[..., None]
        s, u, v = offsets[..., 2:].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).unbind(-1)
        s, u, v = s + log_side, u + anchor_u, v + anchor_v
        # Neither the root nor the angle has a slope at an exact square.
        u = torch.where(u.abs() < _LEAST_STRETCH, u + 2 * _LEAST_STRETCH, u)
        stretch = (u * u + v * v).sqrt()
        shape = (s + stretch).exp(), (s - stretch).exp(), torch.atan2(v, u) / 2
        return torch.stack((*centre.unbind(-1), *shape), dim=-1)
