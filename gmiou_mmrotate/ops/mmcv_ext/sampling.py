"""Bilinear sampling of feature maps, as weighted sums of pixels.

With the channels last, a pixel is a row of a table, and `embedding_bag` sums rows on any device.
On the CPU that is several times faster than `grid_sample`, which goes channel by channel.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from gmiou_mmrotate.functional.pairs import widen


def as_rows(maps: Tensor) -> Tensor:
    """(N, C, H, W) as (N * H * W, C), in float32 or better."""
    return widen(maps).flatten(2).transpose(1, 2).contiguous().flatten(0, 1)


def fill_from_rows(maps: Tensor, rows: Tensor) -> None:
    """The inverse of `as_rows`."""
    count, channels, height, width = maps.shape
    maps.copy_(rows.view(count, height, width, channels).permute(0, 3, 1, 2))


class Samples(NamedTuple):
    """The four pixels round each point, as rows of `as_rows`, and their weights: (..., 4) each."""

    pixels: Tensor
    weights: Tensor

    def read(self, rows: Tensor, starts: Tensor) -> Tensor:
        """The sums of runs of points. `starts` has the number of each run's first point."""
        weights = self.weights.flatten().to(rows.dtype)
        pixels = self.pixels.flatten()
        return embedding_bag(pixels, rows, 4 * starts, mode="sum", per_sample_weights=weights)

    def spread(self, gradient: Tensor, run_of_point: Tensor, row_count: int) -> Tensor:
        """The gradient of `read`'s rows, from that of its sums."""
        pixels, order = self.pixels.flatten().sort()
        starts = torch.searchsorted(pixels, torch.arange(row_count, device=pixels.device))
        runs, weights = run_of_point[order >> 2], self.weights.flatten()[order].to(gradient.dtype)
        return embedding_bag(runs, gradient, starts, mode="sum", per_sample_weights=weights)


def _along(position: Tensor, size: int, repeat_edge: bool) -> tuple[Tensor, Tensor]:
    """The two pixels on either side along one axis, and their weights."""
    near = (position >= -1 if repeat_edge else position > -1) & (position <= size)
    position = torch.where(near, position, 0)
    if repeat_edge:
        position = position.clamp(0, size - 1)
    low = position.detach().floor()
    pixels, beyond_low = torch.stack((low, low + 1)).long(), position - low
    inside = pixels.clamp(0, size - 1)
    return inside, torch.stack((1 - beyond_low, beyond_low)) * (near & (inside == pixels))


def bilinear(image: Tensor, x: Tensor, y: Tensor, shape: torch.Size, repeat_edge: bool) -> Samples:
    """Points in maps of this (N, C, H, W) shape, whose pixels are centred on whole numbers.

    A point more than a pixel outside reads 0. Nearer ones fade to that, unless `repeat_edge`.
    """
    height, width = shape[2:]
    columns, across = _along(x, width, repeat_edge)
    lines, down = _along(y, height, repeat_edge)
    corners = [(i, j) for i in (0, 1) for j in (0, 1)]
    line_starts = (image * height + lines) * width
    return Samples(
        torch.stack([line_starts[i] + columns[j] for i, j in corners], -1),
        torch.stack([down[i] * across[j] for i, j in corners], -1),
    )
