"""RoI align: the mean of a grid of points in each bin of a box."""

from typing import Any

import torch
from torch import Tensor

from gmiou_mmrotate.functional.pairs import widen
from gmiou_mmrotate.ops.mmcv_ext.missing import MAX_POOLING, missing_op
from gmiou_mmrotate.ops.mmcv_ext.sampling import Samples, as_rows, bilinear, fill_from_rows


def _points(
    rois: Tensor,
    shape: torch.Size,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> tuple[Samples, Tensor, Tensor]:
    """The points bin by bin, each bin's first point, and each point's bin."""
    rois = widen(rois)
    centres = rois[:, 1:3] * spatial_scale - 0.5 * aligned
    sides = (rois[:, 3:5] * spatial_scale).clamp(min=0 if aligned else 1)
    angles = rois[:, 5] if clockwise else -rois[:, 5]
    bin_sides = sides / rois.new_tensor((pooled_width, pooled_height))
    grids = bin_sides.ceil().nan_to_num(0, 0).long()
    if sampling_ratio > 0:
        grids.fill_(sampling_ratio)

    bins_a_roi = pooled_height * pooled_width
    counts = grids.prod(1).repeat_interleave(bins_a_roi)
    starts, bins = counts.cumsum(0) - counts, torch.repeat_interleave(counts)
    in_bin = torch.arange(len(bins), device=bins.device) - starts[bins]
    roi = bins // bins_a_roi
    in_roi = bins - roi * bins_a_roi
    columns, lines = grids[roi].unbind(1)
    table = torch.stack((rois[:, 0], *centres.T, *bin_sides.T, angles.cos(), angles.sin()))
    image, x, y, bin_w, bin_h, cos, sin = table[:, roi]
    column, line = (in_bin % columns).to(x.dtype), (in_bin // columns).to(x.dtype)
    along = bin_w * (in_roi % pooled_width - pooled_width / 2 + (column + 0.5) / columns)
    across = bin_h * (in_roi // pooled_width - pooled_height / 2 + (line + 0.5) / lines)
    x, y = x + along * cos - across * sin, y + along * sin + across * cos
    pixels, weights = bilinear(image.long(), x, y, shape, repeat_edge=True)
    return Samples(pixels, weights / (columns * lines)[:, None]), starts, bins


def roi_align_rotated_forward(input: Tensor, rois: Tensor, output: Tensor, **options: Any) -> None:
    samples, starts, _ = _points(rois, input.shape, **options)
    fill_from_rows(output, samples.read(as_rows(input), starts))


def roi_align_rotated_backward(
    grad_output: Tensor, rois: Tensor, grad_input: Tensor, **options: Any
) -> None:
    samples, _, bins = _points(rois, grad_input.shape, **options)
    fill_from_rows(grad_input, samples.spread(as_rows(grad_output), bins, grad_input[:, 0].numel()))


def _as_rotated(
    rois: Tensor, aligned_height: int, aligned_width: int, pool_mode: int, **options: Any
) -> dict[str, Any]:
    if pool_mode == 0:
        raise missing_op(MAX_POOLING)
    image, start, end = widen(rois).split([1, 2, 2], dim=1)
    # Without `aligned`, a box of less than a pixel grows from its corner, not from its centre.
    sides = (end - start).clamp(min=0 if options["aligned"] else 1 / options["spatial_scale"])
    rois = torch.cat((image, start + sides / 2, sides, torch.zeros_like(image)), 1)
    pooled = dict(pooled_height=aligned_height, pooled_width=aligned_width)
    return dict(rois=rois, clockwise=True, **pooled, **options)


def roi_align_forward(
    input: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **options: Any
) -> None:
    roi_align_rotated_forward(input, output=output, **_as_rotated(rois, **options))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    **options: Any,
) -> None:
    roi_align_rotated_backward(grad_output, grad_input=grad_input, **_as_rotated(rois, **options))
