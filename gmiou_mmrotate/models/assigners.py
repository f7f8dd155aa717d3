"""mmdet assigners over the kernels of `ops`. Each also assigns a whole batch at once."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from mmdet.models.task_modules.assigners import AssignResult, BaseAssigner
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.functional import pad

from gmiou_mmrotate import ops

# What MMRotate's `iou_calculator` types measure.
CALCULATORS = {
    "RBboxOverlaps2D": "rotated",
    "FakeRBboxOverlaps2D": "horizontal",
    "RBbox2HBboxOverlaps2D": "horizontal",
}


def _is_horizontal(overlap: str | None, calculator: Mapping[str, Any] | None, default: str) -> bool:
    if overlap not in (None, "horizontal", "rotated"):
        raise ValueError(f"overlap must be 'horizontal' or 'rotated', got {overlap!r}")
    if calculator is not None:
        name = calculator["type"].removeprefix("mmrotate.")
        if name not in CALCULATORS:
            raise ValueError(f"iou_calculator must be one of {', '.join(CALCULATORS)}, got {name}")
        if overlap not in (None, CALCULATORS[name]):
            raise ValueError(f"overlap={overlap!r} contradicts iou_calculator {name}; drop one")
        overlap = CALCULATORS[name]
    return (overlap or default) == "horizontal"


def _rotated(boxes: Any) -> Tensor:
    """(N, 5) from rotated boxes or from (x1, y1, x2, y2) ones, as tensors or mmdet's box types."""
    tensor = get_box_tensor(boxes)
    return pad(bbox_xyxy_to_cxcywh(tensor), (0, 1)) if tensor.shape[-1] == 4 else tensor


class _BatchAssigner(BaseAssigner):
    ignore_iof_thr: float

    @abstractmethod
    def _match(
        self, anchors: Tensor, level_sizes: Sequence[int], *batch: Tensor
    ) -> tuple[Tensor, Tensor]: ...

    def assign_batch(
        self,
        anchors: Tensor,
        level_sizes: Sequence[int],
        boxes: Tensor,
        offsets: Tensor,
        ignored: Tensor,
    ) -> Tensor:
        """(B, A) int32: the row of `boxes` that each anchor learns, -1 for background, else -2.

        Image i owns boxes[offsets[i]:offsets[i + 1]], and `ignored` (G,) marks ignore regions.
        Nothing synchronises with the host.
        """
        return self._match(anchors, level_sizes, boxes, offsets, ignored)[0]

    def spare_ignored(
        self, matched: Tensor, anchors: Tensor, level_sizes: Sequence[int], *batch: Tensor
    ) -> Tensor:
        """`matched`, without the background that an ignored object would have had as positives.

        A thin or small object covers too little of its own anchors to hide them.
        """
        boxes, offsets, ignored = batch
        if self.ignore_iof_thr <= 0 or (ignored.is_cpu and not ignored.any()):
            return matched
        # The two kinds change places, and the true objects hide nothing.
        swapped = copy.copy(self)
        swapped.ignore_iof_thr = -1
        claimed = swapped._match(anchors, level_sizes, boxes, offsets, ~ignored)[0] >= 0
        return matched.masked_fill(claimed & (matched == ops.BACKGROUND), ops.NEITHER)

    def _assign_image(
        self,
        pred_instances: InstanceData,
        level_sizes: Sequence[int],
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        anchors, boxes = _rotated(pred_instances.priors), _rotated(gt_instances.bboxes)
        count = len(boxes)
        if gt_instances_ignore is not None and len(gt_instances_ignore):
            boxes = torch.cat([boxes, _rotated(gt_instances_ignore.bboxes)])
        offsets = torch.arange(2, dtype=torch.int32, device=boxes.device) * len(boxes)
        ignored = torch.arange(len(boxes), device=boxes.device) >= count
        matches, ious = self._match(anchors, level_sizes, boxes, offsets, ignored)
        # mmdet counts objects from 1, with 0 for background and -1, the last entry, for neither.
        indices = matches[0].long() + 1
        labels = pad(gt_instances.labels.long(), (1, 1), value=-1)[indices]
        return AssignResult(count, indices, ious[0], labels)


class RotatedMaxIoUAssigner(_BatchAssigner):
    """mmdet's `MaxIoUAssigner` for rotated boxes, in memory that does not grow with the objects.

    `overlap` is "horizontal" (the default: the IoU of the upright boxes around the two) or
    "rotated"; a stock config's `iou_calculator` says the same. An anchor with no object is ignored
    if an ignore region covers more than `ignore_iof_thr` of it; -1 turns that off.
    """

    def __init__(
        self,
        pos_iou_thr: float = 0.5,
        neg_iou_thr: float = 0.4,
        min_pos_iou: float = 0.0,
        overlap: str | None = None,
        ignore_iof_thr: float = 0.5,
        match_low_quality: bool = True,
        iou_calculator: Mapping[str, Any] | None = None,
    ) -> None:
        for name, value in (("pos_iou_thr", pos_iou_thr), ("neg_iou_thr", neg_iou_thr)):
            if not (isinstance(value, int | float) and 0 < value <= 1):
                raise ValueError(f"{name} must be a number in (0, 1], got {value!r}")
        self.pos_iou_thr = pos_iou_thr
        self.neg_iou_thr = neg_iou_thr
        self.min_pos_iou = min_pos_iou
        self.horizontal = _is_horizontal(overlap, iou_calculator, "horizontal")
        self.ignore_iof_thr = ignore_iof_thr
        self.match_low_quality = match_low_quality

    def _match(
        self, anchors: Tensor, level_sizes: Sequence[int], *batch: Tensor
    ) -> tuple[Tensor, Tensor]:
        return ops.assign_max_iou(
            anchors,
            *batch,
            positive=self.pos_iou_thr,
            negative=self.neg_iou_thr,
            rescue=self.min_pos_iou if self.match_low_quality else None,
            horizontal=self.horizontal,
            ignore_iof=self.ignore_iof_thr,
        )

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        return self._assign_image(pred_instances, (), gt_instances, gt_instances_ignore)


def _level_sizes(anchors: Tensor) -> list[int]:
    """Each level lists its anchors row by row, so a new one begins where they move back up."""
    starts = (anchors[:, 1].diff() < -0.5).nonzero().view(-1) + 1
    return [stop - start for start, stop in pairwise([0, *starts.tolist(), len(anchors)])]


class RotatedAdaptiveAssigner(_BatchAssigner):
    """ATSS for rotated boxes: each object has its own IoU threshold, and keeps its best candidate.

    `topk` counts the candidate anchors of each level, so with 9 anchors a position, 9 is one
    position and 81 is nine. `overlap` defaults to "rotated". The other options are those of
    `RotatedMaxIoUAssigner`.
    """

    def __init__(
        self,
        topk: int = 9,
        overlap: str | None = None,
        ignore_iof_thr: float = 0.5,
        iou_calculator: Mapping[str, Any] | None = None,
    ) -> None:
        self.topk = topk
        self.horizontal = _is_horizontal(overlap, iou_calculator, "rotated")
        self.ignore_iof_thr = ignore_iof_thr

    def _match(
        self, anchors: Tensor, level_sizes: Sequence[int], *batch: Tensor
    ) -> tuple[Tensor, Tensor]:
        return ops.assign_adaptive(
            anchors,
            level_sizes,
            *batch,
            topk=self.topk,
            horizontal=self.horizontal,
            ignore_iof=self.ignore_iof_thr,
        )

    def assign(self, pred_instances: InstanceData, *others: Any, **named: Any) -> AssignResult:
        """Takes `gt_instances` and `gt_instances_ignore`; ATSS heads put the level sizes first."""
        if not others or isinstance(others[0], InstanceData):
            others = (_level_sizes(_rotated(pred_instances.priors)), *others)
        return self._assign_image(pred_instances, *others, **named)
