"""The anchors nearest to each object under Triton: one program for each object and level."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gmiou_mmrotate.ops import layout
from gmiou_mmrotate.ops.cuda.common import kernel, launch

RUN = tl.constexpr(layout.RUN)
RUNS_AT_ONCE = tl.constexpr(512)
VACANT = tl.constexpr(
    0x7F800000 << 32
)  # the keys from here on, of infinite distance, are no anchor
NO_KEY = tl.constexpr(2**63 - 1)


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
    members: tl.tensor,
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
            run = members + (bound & 0x7FFFFFFF) * RUN
            index = tl.load(run + slots)
            centre = anchors + index * 5
            distinct = index == tl.load(run) + slots
            keys = _key(tl.load(centre) - x, tl.load(centre + 1) - y, index, distinct)
            key = tl.min(keys)
            while key < worst:
                chosen = tl.where(chosen == worst, key, chosen)
                worst = tl.max(chosen)
                key = _after(keys, key)
            bound = _after(bounds, bound)
    at_row = nearest + (row * tl.num_programs(1) + level) * topk
    tl.store(at_row + slots, tl.where(chosen < VACANT, chosen & 0x7FFFFFFF, -1), slots < topk)


def nearest_anchors(
    anchors: Tensor, boxes: Tensor, firsts: Tensor, members: Tensor, extents: Tensor, topk: int
) -> Tensor:
    levels = len(firsts) - 1
    nearest = boxes.new_empty(len(boxes), levels * topk, dtype=torch.int64)
    tensors = anchors, boxes, firsts, members, extents, nearest
    launch(_nearest, (len(boxes), levels), *tensors, topk, warps=1)
    return nearest
