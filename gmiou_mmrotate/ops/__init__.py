"""Exact rotated IoU, NMS and anchor assignment: Triton on CUDA, Numba on the CPU.

Boxes are (cx, cy, w, h, radians). Nothing here has a gradient; `functional.skew_iou` does.
"""

from gmiou_mmrotate.ops.assignment import assign_adaptive, assign_max_iou
from gmiou_mmrotate.ops.boxes import box_iou, nms
from gmiou_mmrotate.ops.layout import BACKGROUND, NEITHER

__all__ = ["BACKGROUND", "NEITHER", "assign_adaptive", "assign_max_iou", "box_iou", "nms"]
