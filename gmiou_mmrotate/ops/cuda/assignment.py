"""Ignore regions and max-IoU assignment under Triton.

A program holds one run of anchors in one image, and visits in turn the boxes that come near the
run. The largest anchors are near every box, so the boxes of a crowded image are shared out among
several programs.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gmiou_mmrotate.ops.cuda.claims import (
    LAST,
    NEITHER,
    RESCUED,
    RUN,
    TIE,
    claim_of,
    iou_of,
    resolve,
)
from gmiou_mmrotate.ops.cuda.common import (
    blocks,
    kernel,
    launch,
    load_bounds,
    load_box,
    may_meet,
    overlap,
)
from gmiou_mmrotate.ops.layout import AnchorsAndBoxes

ROWS = tl.constexpr(32)  # boxes in a block
MOST_SHARES = 16  # each share loads the anchors anew


@triton.jit
def _load_run(anchors: tl.tensor, count: tl.tensor) -> tl.tuple:
    """This program's anchors, the box around them, their places in (B, A), and which exist."""
    # The last anchors are the largest and meet the most boxes, so they start first.
    rows = (tl.num_programs(0) - 1 - tl.program_id(0)) * RUN + tl.arange(0, RUN)
    anchor = load_box(anchors, tl.minimum(rows, count - 1), rows >= 0)
    left, right = tl.min(anchor[0] - anchor[2]), tl.max(anchor[0] + anchor[2])
    top, bottom = tl.min(anchor[1] - anchor[3]), tl.max(anchor[1] + anchor[3])
    around = (
        0.5 * (left + right),
        0.5 * (top + bottom),
        0.5 * (right - left),
        0.5 * (bottom - top),
    )
    return anchor, around, tl.program_id(1).to(tl.int64) * count + rows, rows < count


@triton.jit
def _share_of_rows(offsets: tl.tensor, box_count: tl.tensor) -> tl.tuple:
    """The start, stop and step of this program's blocks of rows."""
    # Checking the offsets on the host would synchronise, so here they are only kept in bounds.
    at = offsets + tl.program_id(1)
    start = tl.maximum(tl.load(at), 0) + tl.program_id(2) * ROWS
    return start, tl.minimum(tl.load(at + 1), box_count), tl.num_programs(2) * ROWS


@triton.jit
def _queue(boxes: tl.tensor, rows: tl.tensor, wanted: tl.tensor, around: tl.tuple) -> tl.tuple:
    """The wanted rows that come near the run, and the first of them."""
    queue = tl.where(wanted & may_meet(load_bounds(boxes, rows, wanted), around), rows, LAST)
    return queue, tl.min(queue)


@triton.jit
def _after(queue: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(queue > row, queue, LAST))


@kernel
def _hide(
    anchors: tl.tensor,
    boxes: tl.tensor,
    offsets: tl.tensor,
    ignored: tl.tensor,
    matches: tl.tensor,
    ious: tl.tensor,
    anchor_count: tl.int32,
    box_count: tl.int32,
    threshold: tl.float32,
    horizontal: tl.constexpr,
) -> None:
    anchor, around, places, valid = _load_run(anchors, anchor_count)
    start, stop, step = _share_of_rows(offsets, box_count)
    cover = tl.zeros((RUN,), tl.float32)
    for first in range(start, stop, step):
        rows = first + tl.arange(0, ROWS)
        queue, row = _queue(boxes, rows, tl.load(ignored + rows, rows < stop, 0) != 0, around)
        while row < stop:
            region = load_box(boxes, row, row < stop)
            cover = tl.maximum(cover, overlap(anchor, region, horizontal, True))
            row = _after(queue, row)
    # Other shares may be hiding these anchors too, which leaves a negative match negative.
    hidden = (cover > threshold) & (tl.load(matches + places, valid, 0) < 0)
    tl.store(matches + places, NEITHER, hidden)
    tl.store(ious + places, -1.0, hidden)


@kernel
def _match(
    anchors: tl.tensor,
    boxes: tl.tensor,
    offsets: tl.tensor,
    ignored: tl.tensor,
    claims: tl.tensor,
    peaks: tl.tensor,
    anchor_count: tl.int32,
    box_count: tl.int32,
    horizontal: tl.constexpr,
) -> None:
    anchor, around, places, valid = _load_run(anchors, anchor_count)
    start, stop, step = _share_of_rows(offsets, box_count)
    best = tl.zeros((RUN,), tl.float32)
    closest = tl.zeros((RUN,), tl.int32)
    for first in range(start, stop, step):
        rows = first + tl.arange(0, ROWS)
        queue, row = _queue(boxes, rows, tl.load(ignored + rows, rows < stop, 1) == 0, around)
        while row < stop:
            iou = overlap(load_box(boxes, row, row < stop), anchor, horizontal, False)
            iou = tl.where(valid, iou, 0.0)
            closest = tl.where(iou > best, row, closest)
            best = tl.maximum(best, iou)
            # The bits of positive floats order as the floats do.
            peak = tl.max(iou).to(tl.int32, bitcast=True)
            tl.atomic_max(peaks + row, peak, peak > 0, sem="relaxed")
            row = _after(queue, row)
    tl.atomic_max(claims + places, claim_of(best, closest), best > 0, sem="relaxed")


@kernel
def _rescue(
    anchors: tl.tensor,
    boxes: tl.tensor,
    offsets: tl.tensor,
    claims: tl.tensor,
    peaks: tl.tensor,
    anchor_count: tl.int32,
    box_count: tl.int32,
    least: tl.float32,
    horizontal: tl.constexpr,
) -> None:
    anchor, around, places, valid = _load_run(anchors, anchor_count)
    start, stop, step = _share_of_rows(offsets, box_count)
    # Other shares are raising these claims, but none changes an IoU.
    best = iou_of(tl.load(claims + places, valid, 0))
    ceiling = tl.max(best)
    rescuer = tl.full((RUN,), -1, tl.int32)
    for first in range(start, stop, step):
        rows = first + tl.arange(0, ROWS)
        peak = tl.load(peaks + rows, rows < stop, 0).to(tl.float32, bitcast=True)
        wanted = (peak > 0) & (peak >= least) & (peak * TIE <= ceiling)
        queue, row = _queue(boxes, rows, wanted, around)
        while row < stop:
            iou = overlap(load_box(boxes, row, row < stop), anchor, horizontal, False)
            ties = iou >= tl.load(peaks + row).to(tl.float32, bitcast=True) * TIE
            rescuer = tl.where(ties, row, rescuer)
            row = _after(queue, row)
    claim = claim_of(best, tl.maximum(rescuer, 0) ^ LAST) | RESCUED
    tl.atomic_max(claims + places, claim, valid & (rescuer >= 0), sem="relaxed")


def _grid(batch: AnchorsAndBoxes) -> tuple[int, int, int]:
    images, anchors = batch.shape
    shares = min(blocks(len(batch.boxes), images * ROWS.value), MOST_SHARES)
    return blocks(anchors, RUN.value), images, shares


def hide_anchors(
    batch: AnchorsAndBoxes, horizontal: bool, threshold: float, matches: Tensor, ious: Tensor
) -> tuple[Tensor, Tensor]:
    """Ignore each anchor that has no object if a region covers more than `threshold` of it."""
    anchors, boxes, offsets, ignored = batch
    if threshold > 0:
        tensors = anchors, boxes, offsets, ignored.view(torch.int8), matches, ious
        launch(_hide, _grid(batch), *tensors, len(anchors), len(boxes), threshold, horizontal)
    return matches, ious


def match_max_iou(
    batch: AnchorsAndBoxes,
    horizontal: bool,
    ignore_iof: float,
    positive: float,
    negative: float,
    rescue: float,
) -> tuple[Tensor, Tensor]:
    anchors, boxes, offsets, ignored = batch
    claims = anchors.new_zeros(batch.shape, dtype=torch.int64)
    grid, inputs = _grid(batch), (anchors, boxes, offsets)
    state = claims, offsets.new_zeros(len(boxes)), len(anchors), len(boxes)
    launch(_match, grid, *inputs, ignored.view(torch.int8), *state, horizontal)
    if rescue <= 1:
        launch(_rescue, grid, *inputs, *state, rescue, horizontal)
    return hide_anchors(batch, horizontal, ignore_iof, *resolve(claims, positive, negative))
