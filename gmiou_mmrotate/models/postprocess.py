"""From a batch's candidate boxes to its detections."""

from typing import Any, NamedTuple

import torch
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor

from gmiou_mmrotate import ops


class Candidates(NamedTuple):
    """The best `K` pairs of anchor and class in each image: `(B, K, 5)`, `(B, K)`, `(B, K)`."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor


def suppress(
    candidates: Candidates,
    num_classes: int,
    cfg: Any,
    scale_factors: list[tuple[float, float]] | None = None,
    with_nms: bool = True,
) -> list[InstanceData]:
    """Threshold and NMS for the whole batch at once; each image's detections come best first.

    `scale_factors` are the (x, y) factors by which the images were resized, to undo.
    """
    boxes, scores, labels = candidates
    if scale_factors is not None and any(tuple(pair) != (1, 1) for pair in scale_factors):
        boxes = _unscale(boxes, boxes.new_tensor(scale_factors)[:, None])
    wanted = (scores > cfg["score_thr"]) & (boxes[..., 3] > cfg.get("min_bbox_size", 0))
    images, columns = wanted.nonzero().unbind(1)
    boxes, scores, labels = boxes[images, columns], scores[images, columns], labels[images, columns]
    if with_nms:
        kept = ops.nms(boxes, scores, cfg["nms"]["iou_threshold"], images * num_classes + labels)
    else:
        kept = scores.argsort(descending=True, stable=True)
    images, order = images[kept].sort(stable=True)
    kept = kept[order]
    counts = torch.bincount(images, minlength=len(wanted)).tolist()
    limit = cfg["max_per_img"] if with_nms else None
    per_image = zip(*(part[kept].split(counts) for part in (boxes, scores, labels)), strict=True)
    return [
        InstanceData(
            bboxes=RotatedBoxes(b[:limit], clone=False), scores=s[:limit], labels=c[:limit]
        )
        for b, s, c in per_image
    ]


def _unscale(boxes: Tensor, factors: Tensor) -> Tensor:
    """Undo a resize. The long edge keeps its true direction, and the box its true area."""
    angles = boxes[..., 4]
    edge = torch.stack((angles.cos(), angles.sin()), dim=-1) / factors
    stretch = edge.norm(dim=-1)
    x, y = (boxes[..., :2] / factors).unbind(-1)
    w, h = boxes[..., 2] * stretch, boxes[..., 3] / (stretch * factors.prod(-1))
    return torch.stack((x, y, w, h, torch.atan2(edge[..., 1], edge[..., 0])), dim=-1)
