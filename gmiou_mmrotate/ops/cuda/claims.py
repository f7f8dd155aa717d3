"""How programs that run at once agree on an anchor's object.

Each anchor of each image has an int64, which `atomic_max` raises to the highest claim on it. From
the top, a claim's bits are RESCUED, BEST, the IoU, and the object's row with its bits flipped, so
that the first of equal objects wins. The int64 is 0 with no claim.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gmiou_mmrotate.ops import layout
from gmiou_mmrotate.ops.cuda.common import blocks, kernel, launch

BACKGROUND = tl.constexpr(layout.BACKGROUND)
NEITHER = tl.constexpr(layout.NEITHER)
TIE = tl.constexpr(layout.TIE)
RUN = tl.constexpr(layout.RUN)
LAST = tl.constexpr(2**31 - 1)
BEST = tl.constexpr(1 << 61)  # the anchor is the object's best candidate
RESCUED = tl.constexpr(1 << 62)  # the row is not flipped: as in mmdet, the last to rescue wins


@triton.jit
def claim_of(iou: tl.tensor, row: tl.tensor) -> tl.tensor:
    # The bits of floats from 0 to 1 order as the floats do, and number 30.
    return (iou.to(tl.int32, bitcast=True).to(tl.int64) << 31) | (row ^ LAST).to(tl.int64)


@triton.jit
def iou_of(claim: tl.tensor) -> tl.tensor:
    return ((claim >> 31) & 0x3FFFFFFF).to(tl.int32).to(tl.float32, bitcast=True)


@kernel
def _resolve(
    claims: tl.tensor,
    matches: tl.tensor,
    ious: tl.tensor,
    count: tl.int64,
    positive: tl.float32,
    negative: tl.float32,
    size: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * size + tl.arange(0, size)
    valid = places < count
    claim = tl.load(claims + places, valid, 0)
    iou, low = iou_of(claim), (claim & LAST).to(tl.int32)
    closest = tl.where(claim > 0, low ^ LAST, BACKGROUND)
    unmatched = tl.where(iou < negative, BACKGROUND, NEITHER)
    match = tl.where(claim >= RESCUED, low, tl.where(iou >= positive, closest, unmatched))
    tl.store(matches + places, match, valid)
    tl.store(ious + places, iou, valid)


def resolve(claims: Tensor, positive: float, negative: float) -> tuple[Tensor, Tensor]:
    """The matches and the IoUs that the highest claims stand for."""
    matches = torch.empty_like(claims, dtype=torch.int32)
    ious = torch.empty_like(claims, dtype=torch.float32)
    count, size = claims.numel(), 1024
    launch(_resolve, (blocks(count, size),), claims, matches, ious, count, positive, negative, size)
    return matches, ious
