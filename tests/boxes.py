"""Seeded boxes and anchors, for the benchmarks and the tests of the ops."""

import math

import torch
from torch import Tensor


def random_boxes(count: int, side: float = 1024, seed: int = 0) -> Tensor:
    """Boxes of 10 to 100 by 5 to 50 px at any angle, spread over a square image."""
    unit = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed))
    spread = torch.tensor([side, side, 90, 45, math.pi])
    return unit * spread + torch.tensor([0, 0, 10, 5, -math.pi / 2])


def retina_anchors(side: int = 1024) -> tuple[Tensor, list[int]]:
    """RetinaNet's anchors on a square image, and how many each level has."""
    shapes = torch.tensor(
        [
            [4 * 2 ** (octave / 3) / ratio**0.5, 4 * 2 ** (octave / 3) * ratio**0.5, 0]
            for ratio in (1, 0.5, 2)
            for octave in range(3)
        ]
    )
    levels = []
    for stride in (8, 16, 32, 64, 128):
        steps = torch.arange(0.0, side, stride)
        centres = torch.cartesian_prod(steps, steps).flip(1)
        sizes = (stride * shapes).repeat(len(centres), 1)
        levels.append(torch.cat([centres.repeat_interleave(len(shapes), 0), sizes], dim=1))
    return torch.cat(levels), [len(level) for level in levels]
