"""NMS under Triton.

The boxes come in groups, each best first, and are settled a chunk at a time. One kernel notes, as
bits, the better boxes of the chunk that would drop each box; a second plays out the greedy rule on
those bits, all groups at once. Earlier chunks are final, so they need no bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gmiou_mmrotate.ops.cuda.common import (
    any_of,
    blocks,
    kernel,
    launch,
    load_box,
    may_meet,
    overlap,
)

CHUNK = 16384  # its bits take 32 MiB; a multiple of SETTLED
COMPARED = 128  # boxes in a program of `_compare`
SHARES = 64  # programs that share those boxes' comparisons
SETTLED = 256  # boxes in a step of `_settle`


@kernel
def _tabulate(
    boxes: tl.tensor,
    order: tl.tensor,
    table: tl.tensor,
    kept: tl.tensor,
    count: tl.int32,
    size: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * size + tl.arange(0, size)
    valid = rows < count
    box = load_box(boxes, tl.load(order + rows, valid, 0), valid)
    for field in tl.static_range(8):
        tl.store(table + rows.to(tl.int64) * 8 + field, box[field], valid)
    tl.store(kept + rows, 1, valid)


@triton.jit
def _box_at(table: tl.tensor, rows: tl.tensor) -> tl.tuple:
    at = table + rows.to(tl.int64) * 8
    return (
        tl.load(at),
        tl.load(at + 1),
        tl.load(at + 2),
        tl.load(at + 3),
        tl.load(at + 4),
        tl.load(at + 5),
        tl.load(at + 6),
        tl.load(at + 7),
    )


@triton.jit
def _place_of(bit: tl.tensor) -> tl.tensor:
    """The place of a lone bit, read from its exponent as a float."""
    return ((bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127


@kernel
def _compare(
    table: tl.tensor,
    group_starts: tl.tensor,
    kept: tl.tensor,
    threats: tl.tensor,
    start: tl.int32,
    stop: tl.int32,
    threshold: tl.float32,
    size: tl.constexpr,
) -> None:
    top = start + tl.program_id(0) * size
    rows = top + tl.arange(0, size)
    valid = rows < stop
    box = _box_at(table, tl.minimum(rows, stop - 1))
    group_start = tl.load(group_starts + rows, valid, 0)
    places = tl.arange(0, 32)[:, None]
    first_word = tl.load(group_starts + top) // 32 + tl.program_id(1)
    for word in range(first_word, tl.cdiv(tl.minimum(top + size, stop), 32), tl.num_programs(1)):
        columns = word * 32 + places
        # Other programs are writing this chunk's part of `kept`, so only earlier parts are read.
        standing = tl.load(kept + columns, columns < start, 1) != 0
        near = may_meet(_box_at(table, tl.minimum(columns, stop - 1)), box) & standing
        near = near & valid & (columns >= group_start) & (columns < rows)
        untested = tl.sum(near.to(tl.int32) << places, 0)
        # Few pairs are near, so each row works through its own, one bit a round.
        hits = tl.zeros_like(untested)
        while any_of(untested != 0):
            bit = untested & -untested
            better = _box_at(table, word * 32 + tl.maximum(_place_of(bit), 0))
            hits |= tl.where(overlap(better, box, False, False) > threshold, bit, 0)
            untested ^= bit
        if word * 32 < start:
            tl.store(kept + rows, 0, valid & (hits != 0))
        else:
            tl.store(threats + (word - start // 32) * (stop - start) + rows - start, hits, valid)


@triton.jit
def _group_heads(
    group_starts: tl.tensor, rows: tl.tensor, start: tl.tensor, count: tl.tensor
) -> tl.tensor:
    """Where each row's group begins within the chunk; -1 past the chunk's end."""
    heads = tl.maximum(tl.load(group_starts + start + rows, rows < count, 0) - start, 0)
    return tl.where(rows < count, heads, -1)


@kernel
def _settle(
    threats: tl.tensor,
    group_starts: tl.tensor,
    kept: tl.tensor,
    start: tl.int32,
    count: tl.int32,
    size: tl.constexpr,
) -> None:
    # A program owns the groups that begin in its block of rows, and follows them to their end.
    # Their bits name only their own boxes, so what other programs write never matters to it.
    home = tl.program_id(0) * size
    top = home
    heads = _group_heads(group_starts, top + tl.arange(0, size), start, count)
    places = tl.arange(0, 32)
    while any_of((heads >= home) & (heads < home + size)):
        rows = top + tl.arange(0, size)
        owned = (heads >= home) & (heads < home + size)
        struck = tl.zeros((size,), tl.int32)
        for first_word in range(home // 32, top // 32, 32):
            words = (first_word + places)[:, None]
            written = owned & (words >= heads // 32) & (words < top // 32)
            bits = tl.load(threats + words * count + rows, written, 0)
            flags = tl.load(kept + start + words * 32 + places, words < top // 32, 0)
            standing = tl.sum((flags != 0).to(tl.int32) << places, 1)
            struck |= tl.max(((bits & standing[:, None]) != 0).to(tl.int32), 0)
        eligible = (tl.load(kept + start + rows, owned, 0) != 0) & (struck == 0)

        # A box depends only on those before it, so each round fixes at least one more for good.
        block_words = (top // 32 + tl.arange(0, size // 32))[:, None]
        stored = owned & (block_words >= heads // 32) & (block_words <= rows // 32)
        block_bits = tl.load(threats + block_words * count + rows, stored, 0)
        own_bit = (block_words == rows // 32).to(tl.int32) << (rows % 32)
        guess = eligible.to(tl.int32)
        rounds_left = tl.full((), size, tl.int32)
        while rounds_left > 0:
            guessed = tl.sum(own_bit * guess, 1)
            spared = tl.max(((block_bits & guessed[:, None]) != 0).to(tl.int32), 0) == 0
            better_guess = (eligible & spared).to(tl.int32)
            rounds_left = tl.where(any_of(better_guess != guess), rounds_left - 1, 0)
            guess = better_guess
        tl.store(kept + start + rows, guess, owned)
        tl.debug_barrier()  # the next step's threads read what this step's wrote
        top += size
        heads = _group_heads(group_starts, top + tl.arange(0, size), start, count)


def survivors(boxes: Tensor, order: Tensor, group_starts: Tensor, threshold: float) -> Tensor:
    """Which of `boxes[order]` NMS keeps. Each is in the group that begins at its `group_starts`."""
    count = boxes.shape[0]
    table = boxes.new_empty(count, 8)
    kept = boxes.new_empty(count, dtype=torch.int8)
    longest = min(count, CHUNK)
    threats = boxes.new_empty(blocks(longest, 32) * longest, dtype=torch.int32)
    launch(_tabulate, (blocks(count, COMPARED),), boxes, order, table, kept, count, COMPARED)
    for start in range(0, count, CHUNK):
        stop = min(start + CHUNK, count)
        grid = (blocks(stop - start, COMPARED), min(SHARES, blocks(stop, 32)))
        launch(_compare, grid, table, group_starts, kept, threats, start, stop, threshold, COMPARED)
        chunk = threats, group_starts, kept, start, stop - start
        launch(_settle, (blocks(stop - start, SETTLED),), *chunk, SETTLED, warps=8)
    return kept.view(torch.bool)
