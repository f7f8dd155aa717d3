"""Adaptive assignment under Triton: the anchors nearest to each object, then its claims on them."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from gmiou_mmrotate.ops.cuda.assignment import hide_anchors
from gmiou_mmrotate.ops.cuda.claims import BEST, LAST, RUN, TIE, claim_of, resolve
from gmiou_mmrotate.ops.cuda.common import holds_centre, kernel, launch, load_box, overlap
from gmiou_mmrotate.ops.layout import AnchorsAndBoxes, cut_into_runs

RUNS_AT_ONCE = tl.constexpr(512)
# The keys from here on, of infinite distance, are no anchor.
VACANT = tl.constexpr(0x7F800000 << 32)
NO_KEY = tl.constexpr(2**63 - 1)


@triton.jit
def _members(starts: tl.tensor, run: tl.tensor) -> tl.tuple:
    """A run's anchors, and which are distinct: a short run repeats its last."""
    index, stop = tl.load(starts + run) + tl.arange(0, RUN), tl.load(starts + run + 1)
    return tl.minimum(index, stop - 1).to(tl.int64), index < stop


@kernel
def _bound_runs(anchors: tl.tensor, starts: tl.tensor, extents: tl.tensor) -> None:
    index, _ = _members(starts, tl.program_id(0))
    for axis in tl.static_range(2):
        centres = tl.load(anchors + index * 5 + axis)
        tl.store(extents + tl.program_id(0) * 4 + axis, tl.min(centres))
        tl.store(extents + tl.program_id(0) * 4 + axis + 2, tl.max(centres))


@triton.jit
def _key(dx: tl.tensor, dy: tl.tensor, index: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """An integer that orders by distance, then by index."""
    distance = (dx * dx + dy * dy).to(tl.int32, bitcast=True) & 0x7FFFFFFF
    return tl.where(valid, (distance.to(tl.int64) << 32) | index, NO_KEY)


@triton.jit
def _after(keys: tl.tensor, key: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(keys > key, keys, NO_KEY))


@kernel
def _nearest(
    anchors: tl.tensor,
    boxes: tl.tensor,
    firsts: tl.tensor,
    starts: tl.tensor,
    extents: tl.tensor,
    nearest: tl.tensor,
    topk: tl.int32,
) -> None:
    row, level = tl.program_id(0).to(tl.int64), tl.program_id(1)
    x, y = tl.load(boxes + row * 5), tl.load(boxes + row * 5 + 1)
    slots = tl.arange(0, RUN)
    chosen = tl.where(slots < topk, slots.to(tl.int64) + VACANT, -1)
    worst = tl.max(chosen)
    stop = tl.load(firsts + level + 1)
    for first in range(tl.load(firsts + level), stop, RUNS_AT_ONCE):
        runs = first + tl.arange(0, RUNS_AT_ONCE)
        at = extents + tl.minimum(runs, stop - 1) * 4
        dx = tl.maximum(tl.maximum(tl.load(at) - x, x - tl.load(at + 2)), 0.0)
        dy = tl.maximum(tl.maximum(tl.load(at + 1) - y, y - tl.load(at + 3)), 0.0)
        bounds = _key(dx, dy, runs.to(tl.int64), runs < stop)
        # Visit the runs from the closest on, while one could still hold a nearer anchor.
        bound = tl.min(bounds)
        while (bound >> 32) <= (worst >> 32):
            index, distinct = _members(starts, bound & 0x7FFFFFFF)
            centre = anchors + index * 5
            keys = _key(tl.load(centre) - x, tl.load(centre + 1) - y, index, distinct)
            key = tl.min(keys)
            while key < worst:
                chosen = tl.where(chosen == worst, key, chosen)
                worst = tl.max(chosen)
                key = _after(keys, key)
            bound = _after(bounds, bound)
    at_row = nearest + (row * tl.num_programs(1) + level) * topk
    tl.store(at_row + slots, tl.where(chosen < VACANT, chosen & 0x7FFFFFFF, -1), slots < topk)


@kernel
def _claim_candidates(
    anchors: tl.tensor,
    boxes: tl.tensor,
    offsets: tl.tensor,
    ignored: tl.tensor,
    nearest: tl.tensor,
    claims: tl.tensor,
    image_count: tl.int32,
    anchor_count: tl.int32,
    width: tl.int32,
    horizontal: tl.constexpr,
    size: tl.constexpr,
) -> None:
    row, slots = tl.program_id(0), tl.arange(0, size)
    image = tl.full((), -1, tl.int32)
    for i in range(image_count + 1):
        image += (tl.load(offsets + i) <= row).to(tl.int32)
    is_object = (image >= 0) & (image < image_count) & (tl.load(ignored + row) == 0)

    index = tl.load(nearest + row.to(tl.int64) * width + slots, slots < width, -1)
    found = index >= 0
    box, anchor = load_box(boxes, row, is_object), load_box(anchors, index, found)
    iou = overlap(box, anchor, horizontal, False)
    count = tl.sum(found.to(tl.float32))
    mean = tl.sum(iou) / tl.maximum(count, 1.0)
    excess = tl.where(found, iou - mean, 0.0)
    least = (mean + tl.sqrt(tl.sum(excess * excess) / tl.maximum(count - 1.0, 1.0))) * TIE
    best = index == tl.min(tl.where(found & (iou >= tl.max(iou) * TIE), index, LAST))
    taken = (iou > 0) & (best | ((iou >= least) & holds_centre(box, anchor)))
    claim = claim_of(iou, row) | (best.to(tl.int64) * BEST)
    at = claims + image.to(tl.int64) * anchor_count + index
    tl.atomic_max(at, claim, taken & found & is_object, sem="relaxed")


@lru_cache(maxsize=64)
def _runs(level_sizes: tuple[int, ...], device: torch.device) -> tuple[Tensor, ...]:
    lists = cut_into_runs(level_sizes)
    return tuple(torch.tensor(each).int().to(device, non_blocking=True) for each in lists)


def match_adaptive(
    batch: AnchorsAndBoxes,
    horizontal: bool,
    ignore_iof: float,
    level_sizes: tuple[int, ...],
    topk: int,
) -> tuple[Tensor, Tensor]:
    anchors, boxes, offsets, ignored = batch
    firsts, starts = _runs(level_sizes, anchors.device)
    extents = anchors.new_empty(len(starts) - 1, 4)
    launch(_bound_runs, (len(extents),), anchors, starts, extents, warps=1)
    width = len(level_sizes) * topk
    nearest = boxes.new_empty(len(boxes), width, dtype=torch.int64)
    tensors = anchors, boxes, firsts, starts, extents, nearest
    launch(_nearest, (len(boxes), len(level_sizes)), *tensors, topk, warps=1)

    claims = anchors.new_zeros(batch.shape, dtype=torch.int64)
    tensors = anchors, boxes, offsets, ignored.view(torch.int8), nearest, claims
    size = max(triton.next_power_of_2(width), RUN.value)
    launch(_claim_candidates, (len(boxes),), *tensors, *batch.shape, width, horizontal, size)
    return hide_anchors(batch, horizontal, ignore_iof, *resolve(claims, positive=0.0, negative=0.0))
