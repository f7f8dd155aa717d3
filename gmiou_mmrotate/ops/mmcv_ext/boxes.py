"""Overlap and suppression of boxes."""

import math

import torch
from torch import Tensor

from gmiou_mmrotate import ops


def _as_mmcv_reads(boxes: Tensor) -> Tensor:
    """To mmcv a box with two negative sides has an area. RTMDet-R predicts such boxes at first."""
    sides = boxes[:, 2:4]
    return torch.cat((boxes[:, :2], sides * sides[:, :1].sign(), boxes[:, 4:5]), 1)


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    if ious.numel():
        boxes = map(_as_mmcv_reads, (boxes1, boxes2))
        result = ops.box_iou(*boxes, aligned=aligned, mode="iof" if mode_flag else "iou")
        ious.copy_(result.view_as(ious))


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    return ops.nms(_as_mmcv_reads(dets), scores, iou_threshold, labels if multi_label else None)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    from torchvision.ops import nms as upright_nms

    boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    return upright_nms(boxes.float(), scores.float(), iou_threshold)


def diff_iou_rotated_sort_vertices_forward(
    vertices: Tensor, mask: Tensor, num_valid: Tensor
) -> Tensor:
    """The valid vertices in order round their mean, then the first again until the row is full.

    The rest of the differentiable IoU is mmcv's Python, which takes rows of any length. Repeats add
    no area, so boxes that coincide, and have more than 8 vertices, need no special case.
    """
    x, y = vertices.unbind(-1)
    order = torch.atan2(y, x).masked_fill_(~mask, math.inf).argsort(-1)
    first = order[..., :1]
    return torch.cat((torch.where(mask.gather(-1, order), order, first), first), -1)
