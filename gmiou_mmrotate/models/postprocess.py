"""From a batch's scores and boxes to its detections, as a config's `test_cfg` asks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor

from gmiou_mmrotate import log, ops
from gmiou_mmrotate.dota.merge.voting import vote
from gmiou_mmrotate.functional.options import check_choice, check_known

# Every anchor of a level of a 1024 px tile fits, so only a model that has diverged meets them.
NMS_PRE = 200_000
MAX_PER_IMG = 20_000


@dataclass(frozen=True)
class Thresholds:
    """A `test_cfg`. A cap of 0 or less is no cap, and at a `vote_iou` of 1 no boxes vote."""

    iou_threshold: float = 0.1
    class_agnostic: bool = False
    score_thr: float = 0.05
    min_bbox_size: float = 0
    nms_pre: int = NMS_PRE
    max_per_img: int = MAX_PER_IMG
    vote_iou: float = 1

    @classmethod
    def parse(cls, test_cfg: Mapping[str, Any] | None) -> "Thresholds":
        options = dict(test_cfg or {})
        nms = dict(options.pop("nms", {}))
        check_choice("test_cfg.nms.type", nms.pop("type", "nms_rotated"), ["nms_rotated"])
        check_known("test_cfg.nms", nms, ["iou_threshold", "class_agnostic"])
        known = ["score_thr", "min_bbox_size", "nms_pre", "max_per_img", "vote_iou"]
        check_known("test_cfg", options, known)
        for name, value in {**options, **nms}.items():
            if not isinstance(value, int if name in ("nms_pre", "max_per_img") else int | float):
                raise ValueError(f"test_cfg's {name} cannot be {value!r}")
            if name in ("score_thr", "iou_threshold", "vote_iou") and not 0 <= value <= 1:
                raise ValueError(f"test_cfg's {name} must be from 0 to 1, not {value}")
        return cls(**options, **nms)


class Candidates(NamedTuple):
    """`N` boxes from all over a batch: `(N,)` images, `(N, 5)` boxes, `(N,)` scores and labels."""

    images: Tensor
    boxes: Tensor
    scores: Tensor
    labels: Tensor


def select(logits: Tensor, level_sizes: Sequence[int], limits: Thresholds) -> Tensor:
    """The `(3, N)` images, anchors and classes of those `(B, A, C)` logits that score enough."""
    threshold = limits.score_thr
    odds = threshold / (1 - threshold) if threshold < 1 else math.inf
    wanted = logits > (math.log(odds) if odds else -math.inf)
    cap = limits.nms_pre
    if 0 < cap < wanted.count_nonzero():
        widths = [anchors * logits.shape[2] for anchors in level_sizes]
        levels = (values.flatten(1).split(widths, dim=1) for values in (logits, wanted))
        for level, kept in zip(*levels, strict=True):
            if kept.count_nonzero(1).max() > cap:
                _report("nms_pre", cap)
                kept &= torch.zeros_like(kept).scatter_(1, level.topk(cap, sorted=False)[1], True)
    return wanted.nonzero().T


def suppress(
    candidates: Candidates,
    scale_factors: Sequence[Sequence[float]],
    limits: Thresholds,
    with_nms: bool = True,
) -> list[InstanceData]:
    """NMS for the whole batch at once; each image's detections come best first.

    `scale_factors` has, for each image, the (x, y) factors by which it was resized.
    """
    images, boxes, scores, labels = candidates
    if any(tuple(pair) != (1, 1) for pair in scale_factors):
        boxes = _unscale(boxes, boxes.new_tensor(scale_factors)[images])
    wanted = (boxes[:, 3] > limits.min_bbox_size).nonzero()[:, 0]
    images, boxes, scores, labels = (part[wanted] for part in (images, boxes, scores, labels))
    if with_nms and limits.vote_iou < 1:
        rows, boxes = _vote(boxes, scores, labels * len(scale_factors) + images, limits.vote_iou)
        images, scores, labels = images[rows], scores[rows], labels[rows]
    if with_nms:
        groups = images if limits.class_agnostic else labels * len(scale_factors) + images
        kept = ops.nms(boxes, scores, limits.iou_threshold, groups)
    else:
        kept = scores.argsort(descending=True, stable=True)
    images, order = images[kept].sort(stable=True)
    kept = kept[order]
    counts = torch.bincount(images, minlength=len(scale_factors)).tolist()
    cap = limits.max_per_img if with_nms and 0 < limits.max_per_img < max(counts) else None
    if cap:
        _report("max_per_img", cap)
    per_image = zip(*(part[kept].split(counts) for part in (boxes, scores, labels)), strict=True)
    return [
        InstanceData(bboxes=RotatedBoxes(b[:cap], clone=False), scores=s[:cap], labels=c[:cap])
        for b, s, c in per_image
    ]


def _vote(boxes: Tensor, scores: Tensor, groups: Tensor, iou: float) -> tuple[Tensor, Tensor]:
    """The best row of each object, and its mean box. On the host, as for an ONNX file."""
    found = vote(boxes.numpy(force=True), scores.numpy(force=True), groups.numpy(force=True), iou)
    return torch.from_numpy(found.leaders).to(boxes.device), torch.from_numpy(found.boxes).to(boxes)


def _report(setting: str, cap: int) -> None:
    log.warn(
        f"An image has more boxes than test_cfg.{setting}={cap:,} allows, so its lowest scores "
        "were dropped: raise that setting, or the score threshold"
    )


def _unscale(boxes: Tensor, factors: Tensor) -> Tensor:
    """Undo a resize. The long edge keeps its true direction, and the box its true area."""
    angles = boxes[..., 4]
    edge = torch.stack((angles.cos(), angles.sin()), dim=-1) / factors
    stretch = edge.norm(dim=-1)
    x, y = (boxes[..., :2] / factors).unbind(-1)
    w, h = boxes[..., 2] * stretch, boxes[..., 3] / (stretch * factors.prod(-1))
    return torch.stack((x, y, w, h, torch.atan2(edge[..., 1], edge[..., 0])), dim=-1)
