"""IoU and NMS under Numba."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmiou_mmrotate.ops.cpu.common import (
    BUNCH,
    array,
    box_at,
    kernel,
    neighbours,
    overlap,
    tabulate,
)


def _by_position(boxes: NDArray[Any], groups: NDArray[Any]) -> NDArray[Any]:
    """An order that keeps the sorted `groups` in place and makes each bunch of boxes compact."""
    by_x = np.lexsort((boxes[:, 0], groups))
    strips = np.arange(len(boxes)) // (BUNCH * (1 + math.isqrt(len(boxes) // BUNCH)))
    return by_x[np.lexsort((boxes[by_x, 1], strips, groups))]


@kernel
def _pairwise(
    a: NDArray[Any],
    b: NDArray[Any],
    extents: NDArray[Any],
    order: NDArray[Any],
    horizontal: bool,
    over_first: bool,
    found: NDArray[Any],
    ious: NDArray[Any],
) -> None:
    for i in range(a.shape[1]):
        box = box_at(a, i)
        for k in range(neighbours(box, b, extents, 0, b.shape[1], found)):
            ious[i, order[found[k]]] = overlap(box, box_at(b, found[k]), horizontal, over_first)


def pairwise_iou(a: Tensor, b: Tensor, horizontal: bool, over_first: bool) -> Tensor:
    rows, columns = array(a), array(b)
    ious = np.zeros((len(a), len(b)), rows.dtype)
    found = np.empty(len(b), np.int64)
    # Sorting a box costs about as much as testing it against a hundred others.
    order = _by_position(columns, np.zeros(len(b))) if len(a) > 100 else np.arange(len(b))
    tables = tabulate(rows)[0], *tabulate(columns[order])
    _pairwise(*tables, order, horizontal, over_first, found, ious)
    return torch.from_numpy(ious).to(a.device)


@kernel
def _aligned(
    a: NDArray[Any], b: NDArray[Any], horizontal: bool, over_first: bool, ious: NDArray[Any]
) -> None:
    for i in range(len(ious)):
        ious[i] = overlap(box_at(a, i), box_at(b, i), horizontal, over_first)


def aligned_iou(a: Tensor, b: Tensor, horizontal: bool, over_first: bool) -> Tensor:
    ious = np.empty(len(a))
    _aligned(tabulate(array(a))[0], tabulate(array(b))[0], horizontal, over_first, ious)
    return torch.from_numpy(ious).to(a)


@kernel
def _suppress(
    table: NDArray[Any],
    extents: NDArray[Any],
    places: NDArray[Any],
    starts: NDArray[Any],
    stops: NDArray[Any],
    threshold: float,
    found: NDArray[Any],
    pending: NDArray[Any],
    kept: NDArray[Any],
) -> None:
    for rank in range(len(places)):
        if pending[places[rank]]:
            pending[places[rank]] = False
            kept[rank] = True
            box = box_at(table, places[rank])
            for k in range(neighbours(box, table, extents, starts[rank], stops[rank], found)):
                other = found[k]
                if pending[other] and overlap(box, box_at(table, other), False, False) > threshold:
                    pending[other] = False


def survivors(boxes: Tensor, order: Tensor, group_starts: Tensor, threshold: float) -> Tensor:
    """Which of `boxes[order]` NMS keeps. Each is in the group that begins at its `group_starts`."""
    ranked, starts = array(boxes)[array(order)], array(group_starts).astype(np.int64)
    count = len(ranked)
    nearby = _by_position(ranked, starts)
    places = np.empty_like(nearby)
    places[nearby] = np.arange(count)
    stops = np.searchsorted(starts, starts, side="right")
    found, pending, kept = np.empty(count, np.int64), np.ones(count, bool), np.zeros(count, bool)
    _suppress(*tabulate(ranked[nearby]), places, starts, stops, threshold, found, pending, kept)
    return torch.from_numpy(kept).to(boxes.device)
