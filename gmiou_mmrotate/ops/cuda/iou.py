"""IoU under Triton, in one launch."""

import triton.language as tl
from torch import Tensor

from gmiou_mmrotate.ops.cuda.common import (
    any_of,
    blocks,
    kernel,
    launch,
    load_bounds,
    load_box,
    may_meet,
    overlap,
)


@kernel
def _pairwise(
    a: tl.tensor,
    b: tl.tensor,
    ious: tl.tensor,
    a_count: tl.int32,
    b_count: tl.int32,
    horizontal: tl.constexpr,
    over_first: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    across = tl.cdiv(b_count, width)
    rows = (tl.program_id(0) // across * height + tl.arange(0, height))[:, None]
    columns = (tl.program_id(0) % across * width + tl.arange(0, width))[None, :]
    in_a = rows < a_count
    in_b = columns < b_count
    near = may_meet(load_bounds(a, rows, in_a), load_bounds(b, columns, in_b))
    tile = tl.zeros((height, width), ious.dtype.element_ty)
    if any_of(near & in_a & in_b):
        tile = overlap(load_box(a, rows, in_a), load_box(b, columns, in_b), horizontal, over_first)
    tl.store(ious + rows.to(tl.int64) * b_count + columns, tile, in_a & in_b)


def pairwise_iou(a: Tensor, b: Tensor, horizontal: bool, over_first: bool) -> Tensor:
    rows, columns = a.shape[0], b.shape[0]
    ious = a.new_empty(rows, columns)
    if rows and columns:
        # The longer list is often of anchors. Many of those with few objects make a tile that is
        # likely to hold no overlap, and is skipped.
        height, width = (64, 8) if rows > columns else (8, 64)
        grid = (blocks(rows, height) * blocks(columns, width),)
        launch(_pairwise, grid, a, b, ious, rows, columns, horizontal, over_first, height, width)
    return ious


@kernel
def _aligned(
    a: tl.tensor,
    b: tl.tensor,
    ious: tl.tensor,
    count: tl.int32,
    horizontal: tl.constexpr,
    over_first: tl.constexpr,
    size: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * size + tl.arange(0, size)
    valid = rows < count
    iou = overlap(load_box(a, rows, valid), load_box(b, rows, valid), horizontal, over_first)
    tl.store(ious + rows, iou, valid)


def aligned_iou(a: Tensor, b: Tensor, horizontal: bool, over_first: bool) -> Tensor:
    count, size = a.shape[0], 128
    ious = a.new_empty(count)
    if count:
        launch(_aligned, (blocks(count, size),), a, b, ious, count, horizontal, over_first, size)
    return ious
