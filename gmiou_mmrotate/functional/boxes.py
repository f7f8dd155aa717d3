"""Rotated boxes.

A box is `(cx, cy, w, h, angle)`, as in MMRotate: the angle is in radians and turns clockwise on
the image. `(w, h, angle)` and `(h, w, angle + pi/2)` are the same box.
"""

import math

import torch
from torch import Tensor


def long_edge(boxes: Tensor) -> Tensor:
    """The same `(..., 5)` boxes with `w >= h` and the angle in [-pi/2, pi/2)."""
    x, y, w, h, angle = boxes.unbind(-1)
    swap = h > w
    # Twice, because the remainder of a tiny negative number rounds up to pi itself.
    angle = torch.where(swap, angle, angle + math.pi / 2) % math.pi % math.pi - math.pi / 2
    return torch.stack((x, y, torch.where(swap, h, w), torch.where(swap, w, h), angle), dim=-1)


def corners(boxes: Tensor) -> Tensor:
    """The `(..., 4, 2)` corners of `(..., 5)` boxes, clockwise from an upright box's top left."""
    centre, w, h, angle = boxes.split([2, 1, 1, 1], dim=-1)
    cos, sin = angle.cos() / 2, angle.sin() / 2
    along, across = w * torch.cat((cos, sin), dim=-1), h * torch.cat((-sin, cos), dim=-1)
    rising, falling = along - across, along + across
    return centre.unsqueeze(-2) + torch.stack((-falling, rising, falling, -rising), dim=-2)
