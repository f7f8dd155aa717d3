"""Matching a batch's objects to anchors, with no objects-by-anchors matrix and no host sync.

Both assigners take anchors (A, 5), the batch's boxes (G, 5), `offsets` (B + 1,), by which image i
owns boxes[offsets[i]:offsets[i + 1]], and `ignored` (G,), which marks ignore regions. They return
(B, A) int32 matches, each a row of `boxes`, BACKGROUND or NEITHER, and (B, A) IoUs, which are -1
for the anchors that a region hides.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gmiou_mmrotate.ops import backends
from gmiou_mmrotate.ops.boxes import check_boxes, common_device
from gmiou_mmrotate.ops.layout import BACKGROUND, RUN, AnchorsAndBoxes

MAX_TOPK = RUN


def _batch(anchors: Tensor, boxes: Tensor, offsets: Tensor, ignored: Tensor) -> AnchorsAndBoxes:
    check_boxes(anchors=anchors, boxes=boxes)
    if offsets.ndim != 1 or len(offsets) == 0:
        raise ValueError(f"offsets must be (images + 1,), got {tuple(offsets.shape)}")
    if ignored.shape != boxes.shape[:1]:
        raise ValueError(f"ignored must be ({len(boxes)},), got {tuple(ignored.shape)}")
    common_device(anchors, boxes, offsets, ignored)
    return AnchorsAndBoxes(
        anchors.float().contiguous(),
        boxes.float().contiguous(),
        offsets.int().contiguous(),
        ignored.bool().contiguous(),
    )


def _background(batch: AnchorsAndBoxes) -> tuple[Tensor, Tensor]:
    ious = batch.anchors.new_zeros(batch.shape)
    return torch.full_like(ious, BACKGROUND, dtype=torch.int32), ious


def assign_max_iou(
    anchors: Tensor,
    boxes: Tensor,
    offsets: Tensor,
    ignored: Tensor,
    *,
    positive: float = 0.5,
    negative: float = 0.4,
    rescue: float | None = 0.0,
    horizontal: bool = True,
    ignore_iof: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Give each anchor its best object from an IoU of `positive`, and none below `negative`.

    Each object then takes the anchors that overlap it most, with all that tie, if that IoU is
    above 0 and at least `rescue`; None leaves this step out.
    """
    batch = _batch(anchors, boxes, offsets, ignored)
    if 0 in (len(boxes), *batch.shape):
        return _background(batch)
    limits = float(positive), float(negative), float("inf" if rescue is None else rescue)
    kernels = backends.kernels_for(anchors.device)
    return kernels.match_max_iou(batch, bool(horizontal), float(ignore_iof), *limits)


def assign_adaptive(
    anchors: Tensor,
    level_sizes: Sequence[int],
    boxes: Tensor,
    offsets: Tensor,
    ignored: Tensor,
    *,
    topk: int = 9,
    horizontal: bool = False,
    ignore_iof: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """ATSS (Zhang et al., 2020), in which each object also keeps its best candidate.

    An object's candidates are the `topk` nearest anchors of each level. It takes those centred
    within it whose IoU reaches the candidates' mean plus their standard deviation.
    """
    if not 1 <= topk <= MAX_TOPK:
        raise ValueError(f"topk must be from 1 to {MAX_TOPK}, got {topk}")
    if sum(level_sizes) != len(anchors):
        raise ValueError(f"level_sizes add up to {sum(level_sizes)}, not {len(anchors)} anchors")
    batch = _batch(anchors, boxes, offsets, ignored)
    if 0 in (len(boxes), *batch.shape):
        return _background(batch)
    kernels = backends.kernels_for(anchors.device)
    return kernels.match_adaptive(
        batch, bool(horizontal), float(ignore_iof), tuple(level_sizes), topk
    )
