"""The Triton kernels. None waits for the host or for another program, and none is autotuned."""

from gmiou_mmrotate.ops.cuda.assignment import hide_anchors, match_anchors
from gmiou_mmrotate.ops.cuda.iou import aligned_iou, pairwise_iou
from gmiou_mmrotate.ops.cuda.nearest import nearest_anchors
from gmiou_mmrotate.ops.cuda.nms import survivors

__all__ = [
    "aligned_iou",
    "hide_anchors",
    "match_anchors",
    "nearest_anchors",
    "pairwise_iou",
    "survivors",
]
