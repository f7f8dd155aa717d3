"""R3Det's feature alignment: each pixel gains the features at its box's centre, or corners too."""

import torch
from torch import Tensor

from gmiou_mmrotate.functional.pairs import widen
from gmiou_mmrotate.ops.mmcv_ext.sampling import Samples, as_rows, bilinear, fill_from_rows

# The centre and the corners, in units of the box's sides.
_POINTS = ((0, 0.5, -0.5, -0.5, 0.5), (0, 0.5, 0.5, -0.5, -0.5))


def _points(boxes: Tensor, shape: torch.Size, spatial_scale: float, points: int) -> Samples:
    boxes = widen(boxes).reshape(shape[0], -1, 5)
    # mmcv reads the first coordinate as y, and weights that were trained with it depend on that.
    y, x, w, h = (boxes[..., :4] * spatial_scale).split(1, -1)
    if points > 1:
        along, across = boxes.new_tensor(_POINTS)
        along, across, cos, sin = along * w, across * h, boxes[..., 4:].cos(), boxes[..., 4:].sin()
        x, y = x + along * cos - across * sin, y + along * sin + across * cos
    image = torch.arange(shape[0], device=boxes.device).view(-1, 1, 1)
    return bilinear(image, x, y, shape, repeat_edge=True)


def rotated_feature_align_forward(
    features: Tensor, best_rbboxes: Tensor, output: Tensor, spatial_scale: float, points: int
) -> None:
    samples, rows = _points(best_rbboxes, features.shape, spatial_scale, points), as_rows(features)
    starts = torch.arange(len(rows), device=rows.device) * points
    fill_from_rows(output, samples.read(rows, starts).add_(rows))


def rotated_feature_align_backward(
    top_grad: Tensor, best_rbboxes: Tensor, bottom_grad: Tensor, spatial_scale: float, points: int
) -> None:
    samples, rows = _points(best_rbboxes, top_grad.shape, spatial_scale, points), as_rows(top_grad)
    owners = torch.arange(len(rows) * points, device=rows.device) // points
    fill_from_rows(bottom_grad, samples.spread(rows, owners, len(rows)).add_(rows))
