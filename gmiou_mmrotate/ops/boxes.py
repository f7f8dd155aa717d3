"""IoU and NMS of rotated boxes."""

from math import inf
from typing import Literal

import torch
from torch import Tensor

from gmiou_mmrotate.ops import backends


def check_boxes(**named: Tensor) -> None:
    for name, boxes in named.items():
        if boxes.ndim != 2 or boxes.shape[1] != 5:
            raise ValueError(
                f"{name} must be (N, 5): cx, cy, w, h, radians; got {tuple(boxes.shape)}"
            )


def common_device(first: Tensor, *others: Tensor) -> torch.device:
    for other in others:
        if other.device != first.device:
            raise ValueError(f"expected one device, got {first.device} and {other.device}")
    return first.device


def _working_type(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def box_iou(
    a: Tensor,
    b: Tensor,
    *,
    aligned: bool = False,
    mode: Literal["iou", "iof"] = "iou",
    horizontal: bool = False,
) -> Tensor:
    """The exact IoU of boxes (N, 5) with boxes (M, 5): (N, M), or (N,) row by row if `aligned`.

    `mode="iof"` divides by the area of `a`'s box. `horizontal` first replaces each box with the
    upright one around it. The result is float64 if an input is, else float32.
    """
    check_boxes(a=a, b=b)
    if mode not in ("iou", "iof"):
        raise ValueError(f"mode must be 'iou' or 'iof', got {mode!r}")
    if aligned and len(a) != len(b):
        raise ValueError(f"aligned needs equally many boxes, got {len(a)} and {len(b)}")
    kernels = backends.kernels_for(common_device(a, b))
    dtype = _working_type(a, b)
    iou = kernels.aligned_iou if aligned else kernels.pairwise_iou
    return iou(a.to(dtype).contiguous(), b.to(dtype).contiguous(), bool(horizontal), mode == "iof")


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> Tensor:
    """The indices of the boxes (N, 5) that greedy NMS keeps, best first.

    A kept box drops the worse ones of its label whose IoU with it exceeds `iou_threshold`. Equal
    scores rank in index order, and NaN ranks last.
    """
    check_boxes(boxes=boxes)
    columns = {"scores": scores} if labels is None else {"scores": scores, "labels": labels}
    for name, column in columns.items():
        if column.shape != boxes.shape[:1]:
            raise ValueError(f"{name} must be ({len(boxes)},), got {tuple(column.shape)}")
    if not iou_threshold >= 0:
        raise ValueError(f"iou_threshold must be at least 0, got {iou_threshold}")
    kernels = backends.kernels_for(common_device(boxes, *columns.values()))
    boxes = boxes.to(_working_type(boxes)).contiguous()
    ranking = scores.nan_to_num(-inf, inf, -inf).argsort(descending=True, stable=True)
    if len(boxes) == 0:
        return ranking
    if labels is None:
        group_starts = torch.zeros_like(ranking, dtype=torch.int32)
        return ranking[kernels.survivors(boxes, ranking, group_starts, float(iou_threshold))]
    grouped, ranks = labels[ranking].sort(stable=True)
    group_starts = torch.searchsorted(grouped, grouped, out_int32=True)
    kept = kernels.survivors(boxes, ranking[ranks], group_starts, float(iou_threshold))
    return ranking[torch.empty_like(kept).scatter_(0, ranks, kept)]
