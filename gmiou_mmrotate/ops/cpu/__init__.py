"""The Numba kernels. They run on the calling thread, so forking and torch's threads are safe."""

from gmiou_mmrotate.ops.cpu.assignment import hide_anchors, match_anchors, nearest_anchors
from gmiou_mmrotate.ops.cpu.boxes import aligned_iou, pairwise_iou, survivors

__all__ = [
    "aligned_iou",
    "hide_anchors",
    "match_anchors",
    "nearest_anchors",
    "pairwise_iou",
    "survivors",
]
