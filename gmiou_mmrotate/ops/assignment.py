"""Matching a batch's objects to anchors, with no objects-by-anchors matrix and no host sync.

Both assigners take anchors (A, 5), the batch's boxes (G, 5), `offsets` (B + 1,), by which image i
owns boxes[offsets[i]:offsets[i + 1]], and `ignored` (G,), which marks ignore regions. They return
(B, A) int32 matches, each a row of `boxes`, BACKGROUND or NEITHER, and (B, A) IoUs, which are -1
for the anchors that a region hides.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from types import ModuleType

import torch
from torch import Tensor

from gmiou_mmrotate.ops import backends
from gmiou_mmrotate.ops.boxes import box_iou, check_boxes, common_device
from gmiou_mmrotate.ops.layout import BACKGROUND, NEITHER, RUN

MAX_TOPK = RUN
_LOW_BITS = 2**31 - 1


def _prepare(
    anchors: Tensor, boxes: Tensor, offsets: Tensor, ignored: Tensor
) -> tuple[ModuleType, tuple[Tensor, Tensor, Tensor, Tensor]]:
    check_boxes(anchors=anchors, boxes=boxes)
    if offsets.ndim != 1 or len(offsets) == 0:
        raise ValueError(f"offsets must be (images + 1,), got {tuple(offsets.shape)}")
    if ignored.shape != boxes.shape[:1]:
        raise ValueError(f"ignored must be ({len(boxes)},), got {tuple(ignored.shape)}")
    return backends.kernels_for(common_device(anchors, boxes, offsets, ignored)), (
        anchors.float().contiguous(),
        boxes.float().contiguous(),
        offsets.int().contiguous(),
        ignored.bool().contiguous(),
    )


def _hide(
    kernels: ModuleType, batch: tuple[Tensor, ...], horizontal: bool, threshold: float
) -> Tensor:
    """(B, A): -1 for the anchors that an ignore region hides, else 0."""
    anchors, boxes, offsets, _ = batch
    if threshold > 0 and len(anchors) and len(boxes):
        return kernels.hide_anchors(*batch, horizontal, float(threshold))
    return anchors.new_zeros(len(offsets) - 1, len(anchors))


def _background(ious: Tensor) -> tuple[Tensor, Tensor]:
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

    Each object then takes the anchors that overlap it most, if that IoU is above 0 and at least
    `rescue`; None leaves this step out.
    """
    kernels, batch = _prepare(anchors, boxes, offsets, ignored)
    ious = _hide(kernels, batch, horizontal, ignore_iof)
    if len(boxes) == 0 or ious.numel() == 0:
        return _background(ious)
    limits = float(positive), float(negative), float("inf" if rescue is None else rescue)
    return kernels.match_anchors(*batch, ious, horizontal, *limits)


@lru_cache(maxsize=64)
def _runs(level_sizes: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Cut each level into runs: each level's first run (L + 1,), and the runs' anchors (R, RUN).

    A short run repeats its last anchor.
    """
    levels = [
        torch.arange(start, start + -(-(stop - start) // RUN) * RUN).clamp_(max=stop - 1)
        for start, stop in pairwise(accumulate(level_sizes, initial=0))
    ]
    firsts = torch.tensor([0, *accumulate(len(level) // RUN for level in levels)])
    members = torch.cat(levels).view(-1, RUN)
    return firsts.int().to(device, non_blocking=True), members.to(device, non_blocking=True)


def _inside(points: Tensor, boxes: Tensor) -> Tensor:
    """Whether points (G, K, 2) lie in their boxes (G, 5)."""
    _, _, w, h, angle = boxes[:, None].unbind(-1)
    dx, dy = (points - boxes[:, None, :2]).unbind(-1)
    cos, sin = 2 * angle.cos(), 2 * angle.sin()
    return ((dx * cos + dy * sin).abs() < w) & ((dy * cos - dx * sin).abs() < h)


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
    kernels, batch = _prepare(anchors, boxes, offsets, ignored)
    anchors, boxes, offsets, ignored = batch
    hidden = _hide(kernels, batch, horizontal, ignore_iof)
    if len(boxes) == 0 or hidden.numel() == 0:
        return _background(hidden)

    firsts, members = _runs(tuple(level_sizes), anchors.device)
    low, high = anchors[:, :2][members].aminmax(dim=1)
    extents = torch.cat([low, high], dim=1)
    nearest = kernels.nearest_anchors(anchors, boxes, firsts, members, extents, topk)
    found, nearest = nearest >= 0, nearest.clamp(min=0)
    candidates = anchors[nearest]
    owners = boxes[:, None].expand_as(candidates)
    ious = box_iou(
        owners.reshape(-1, 5), candidates.view(-1, 5), aligned=True, horizontal=horizontal
    )
    ious = ious.view_as(nearest) * found

    count = sum(min(topk, size) for size in level_sizes)
    excess = (ious - ious.sum(1, keepdim=True) / count) * found
    deviation = excess.norm(dim=1, keepdim=True) / max(count - 1, 1) ** 0.5
    # IoU's bits order as IoU does, so one integer ranks by it and breaks ties by the lower index.
    quality = ious.view(torch.int32).long() << 31
    ranks = quality - nearest
    best = ranks == ranks.amax(1, keepdim=True)
    taken = best | ((excess >= deviation) & _inside(candidates[..., :2], boxes))

    # An anchor goes to the highest claim: an object's best candidate first, then the higher IoU.
    rows = torch.arange(len(boxes), dtype=torch.int32, device=boxes.device)
    claims = (best.long() << 62) + quality + (_LOW_BITS - rows[:, None])
    claims *= taken & (ious > 0) & ~ignored[:, None]
    # Rows that belong to no image land in the two spare ones.
    images = torch.searchsorted(offsets, rows, right=True)
    winners = claims.new_zeros(len(offsets) + 1, len(anchors))
    slots = images[:, None] * len(anchors) + nearest
    winners.view(-1).scatter_reduce_(0, slots.view(-1), claims.view(-1), "amax")
    winners = winners[1:-1]

    matched = winners > 0
    unmatched = torch.where(hidden < 0, NEITHER, BACKGROUND)
    matches = torch.where(matched, _LOW_BITS - (winners & _LOW_BITS), unmatched)
    matched_ious = ((winners >> 31) & _LOW_BITS).int().view(torch.float32)
    return matches.int(), torch.where(matched, matched_ious, hidden)
