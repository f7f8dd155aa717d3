"""The maths of rotated boxes, on plain tensors."""

from gmiou_mmrotate.functional.boxes import corners, long_edge
from gmiou_mmrotate.functional.measures import gmiou, gwd, kfiou, kld, piou, probiou, skew_iou

__all__ = ["corners", "gmiou", "gwd", "kfiou", "kld", "long_edge", "piou", "probiou", "skew_iou"]
