"""The Numba kernels. They run on the calling thread, so forking and torch's threads are safe."""

from gmiou_mmrotate.ops.cpu.adaptive import match_adaptive
from gmiou_mmrotate.ops.cpu.assignment import match_max_iou
from gmiou_mmrotate.ops.cpu.boxes import aligned_iou, pairwise_iou, survivors

__all__ = ["aligned_iou", "match_adaptive", "match_max_iou", "pairwise_iou", "survivors"]
