"""The Triton kernels. None waits for the host or for another program, and none is autotuned."""

from gmiou_mmrotate.ops.cuda.adaptive import match_adaptive
from gmiou_mmrotate.ops.cuda.assignment import match_max_iou
from gmiou_mmrotate.ops.cuda.iou import aligned_iou, pairwise_iou
from gmiou_mmrotate.ops.cuda.nms import survivors

__all__ = ["aligned_iou", "match_adaptive", "match_max_iou", "pairwise_iou", "survivors"]
