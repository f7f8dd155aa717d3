"""Max-IoU assignment under Triton.

A program holds one run of anchors in one image, and visits only the boxes that come near the run.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gmiou_mmrotate.ops import layout
from gmiou_mmrotate.ops.cuda.common import (
    blocks,
    kernel,
    launch,
    load_bounds,
    load_box,
    may_meet,
    overlap,
)

BACKGROUND = tl.constexpr(layout.BACKGROUND)
NEITHER = tl.constexpr(layout.NEITHER)
RUN = tl.constexpr(layout.RUN)
NO_ROW = tl.constexpr(2**31 - 1)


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
def _image_rows(offsets: tl.tensor, box_count: tl.tensor) -> tl.tuple:
    # Checking the offsets on the host would synchronise, so here they are only kept in bounds.
    at = offsets + tl.program_id(1)
    return tl.maximum(tl.load(at), 0), tl.minimum(tl.load(at + 1), box_count)


@triton.jit
def _queue(boxes: tl.tensor, rows: tl.tensor, wanted: tl.tensor, around: tl.tuple) -> tl.tuple:
    """The wanted rows that come near the run, and the first of them."""
    queue = tl.where(wanted & may_meet(load_bounds(boxes, rows, wanted), around), rows, NO_ROW)
    return queue, tl.min(queue)


@triton.jit
def _after(queue: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(queue > row, queue, NO_ROW))


@kernel
def _hide(
    anchors: tl.tensor,
    boxes: tl.tensor,
    offsets: tl.tensor,
    ignored: tl.tensor,
    ious: tl.tensor,
    anchor_count: tl.int32,
    box_count: tl.int32,
    threshold: tl.float32,
    horizontal: tl.constexpr,
) -> None:
    anchor, around, places, valid = _load_run(anchors, anchor_count)
    start, stop = _image_rows(offsets, box_count)
    cover = tl.zeros((RUN,), tl.float32)
    for first in range(start, stop, RUN):
        rows = first + tl.arange(0, RUN)
        queue, row = _queue(boxes, rows, tl.load(ignored + rows, rows < stop, 0) != 0, around)
        while row < stop:
            region = load_box(boxes, row, row < stop)
            cover = tl.maximum(cover, overlap(anchor, region, horizontal, True))
            row = _after(queue, row)
    tl.store(ious + places, tl.where(cover > threshold, -1.0, 0.0), valid)


@kernel
def _match(
    anchors: tl.tensor,
    boxes: tl.tensor,
    offsets: tl.tensor,
    ignored: tl.tensor,
    ious: tl.tensor,
    matches: tl.tensor,
    peaks: tl.tensor,
    anchor_count: tl.int32,
    box_count: tl.int32,
    positive: tl.float32,
    negative: tl.float32,
    horizontal: tl.constexpr,
) -> None:
    anchor, around, places, valid = _load_run(anchors, anchor_count)
    start, stop = _image_rows(offsets, box_count)
    best = tl.load(ious + places, valid, -1.0)
    visible = best >= 0
    closest = tl.full((RUN,), BACKGROUND, tl.int32)
    for first in range(start, stop, RUN):
        rows = first + tl.arange(0, RUN)
        queue, row = _queue(boxes, rows, tl.load(ignored + rows, rows < stop, 1) == 0, around)
        while row < stop:
            iou = overlap(load_box(boxes, row, row < stop), anchor, horizontal, False)
            iou = tl.where(visible, iou, -1.0)
            closest = tl.where(iou > best, row, closest)
            best = tl.maximum(best, iou)
            # The bits of positive floats order as the floats do.
            peak = tl.max(iou).to(tl.int32, bitcast=True)
            tl.atomic_max(peaks + row, peak, peak > 0, sem="relaxed")
            row = _after(queue, row)
    unmatched = tl.where(visible & (best < negative), BACKGROUND, NEITHER)
    tl.store(matches + places, tl.where(best >= positive, closest, unmatched), valid)
    tl.store(ious + places, best, valid)


@kernel
def _rescue(
    anchors: tl.tensor,
    boxes: tl.tensor,
    offsets: tl.tensor,
    ious: tl.tensor,
    matches: tl.tensor,
    peaks: tl.tensor,
    anchor_count: tl.int32,
    box_count: tl.int32,
    least: tl.float32,
    horizontal: tl.constexpr,
) -> None:
    anchor, around, places, valid = _load_run(anchors, anchor_count)
    start, stop = _image_rows(offsets, box_count)
    best = tl.load(ious + places, valid, -1.0)
    ceiling = tl.max(best)
    rescued = tl.full((RUN,), BACKGROUND, tl.int32)
    for first in range(start, stop, RUN):
        rows = first + tl.arange(0, RUN)
        peak = tl.load(peaks + rows, rows < stop, 0).to(tl.float32, bitcast=True)
        queue, row = _queue(boxes, rows, (peak > 0) & (peak >= least) & (peak <= ceiling), around)
        while row < stop:
            iou = overlap(load_box(boxes, row, row < stop), anchor, horizontal, False)
            at_peak = iou.to(tl.int32, bitcast=True) == tl.load(peaks + row)
            rescued = tl.where(at_peak, row, rescued)
            row = _after(queue, row)
    tl.store(matches + places, rescued, (best >= 0) & (rescued >= 0))


def _grid(anchors: Tensor, offsets: Tensor) -> tuple[int, int]:
    return blocks(len(anchors), layout.RUN), len(offsets) - 1


def hide_anchors(
    anchors: Tensor,
    boxes: Tensor,
    offsets: Tensor,
    ignored: Tensor,
    horizontal: bool,
    threshold: float,
) -> Tensor:
    ious = anchors.new_empty(len(offsets) - 1, len(anchors))
    tensors = anchors, boxes, offsets, ignored.view(torch.int8), ious
    launch(
        _hide, _grid(anchors, offsets), *tensors, len(anchors), len(boxes), threshold, horizontal
    )
    return ious


def match_anchors(
    anchors: Tensor,
    boxes: Tensor,
    offsets: Tensor,
    ignored: Tensor,
    hidden: Tensor,
    horizontal: bool,
    positive: float,
    negative: float,
    rescue: float,
) -> tuple[Tensor, Tensor]:
    matches = torch.empty_like(hidden, dtype=torch.int32)
    peaks = matches.new_zeros(len(boxes))
    grid, inputs = _grid(anchors, offsets), (anchors, boxes, offsets)
    state = hidden, matches, peaks, len(anchors), len(boxes)
    launch(_match, grid, *inputs, ignored.view(torch.int8), *state, positive, negative, horizontal)
    if rescue <= 1:
        launch(_rescue, grid, *inputs, *state, rescue, horizontal)
    return matches, hidden
