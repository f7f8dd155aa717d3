"""Anchor assignment under Numba, one object at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmiou_mmrotate.ops.cpu.common import array, box_at, kernel, neighbours, overlap, tabulate
from gmiou_mmrotate.ops.layout import BACKGROUND, NEITHER


def _rows_by_image(offsets: Tensor, wanted: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for start, stop in pairwise(offsets.tolist()):
        yield np.arange(len(wanted))[start:stop][wanted[start:stop]]


@kernel
def _hide(
    anchors: NDArray[Any],
    extents: NDArray[Any],
    boxes: NDArray[Any],
    rows: NDArray[Any],
    horizontal: bool,
    threshold: float,
    found: NDArray[Any],
    ious: NDArray[Any],
) -> None:
    for row in rows:
        region = box_at(boxes, row)
        for k in range(neighbours(region, anchors, extents, 0, len(ious), found)):
            if np.float32(overlap(box_at(anchors, found[k]), region, horizontal, True)) > threshold:
                ious[found[k]] = -1


def hide_anchors(
    anchors: Tensor,
    boxes: Tensor,
    offsets: Tensor,
    ignored: Tensor,
    horizontal: bool,
    threshold: float,
) -> Tensor:
    """(B, A): -1 where an ignore region covers more than `threshold` of the anchor, else 0."""
    ious = np.zeros((len(offsets) - 1, len(anchors)), np.float32)
    if ignored.any():
        tables = *tabulate(array(anchors)), tabulate(array(boxes))[0]
        found = np.empty(len(anchors), np.int64)
        for image, rows in enumerate(_rows_by_image(offsets, array(ignored))):
            _hide(*tables, rows, horizontal, np.float32(threshold), found, ious[image])
    return torch.from_numpy(ious).to(anchors.device)


@kernel
def _match(
    anchors: NDArray[Any],
    extents: NDArray[Any],
    boxes: NDArray[Any],
    rows: NDArray[Any],
    horizontal: bool,
    rescue: float,
    found: NDArray[Any],
    found_ious: NDArray[Any],
    ious: NDArray[Any],
    closest: NDArray[Any],
    rescued: NDArray[Any],
) -> None:
    for row in rows:
        box = box_at(boxes, row)
        count = neighbours(box, anchors, extents, 0, len(ious), found)
        peak = np.float32(0)
        for k in range(count):
            anchor = found[k]
            found_ious[k] = 0
            if ious[anchor] >= 0:
                found_ious[k] = overlap(box, box_at(anchors, anchor), horizontal, False)
                peak = max(peak, found_ious[k])
                if found_ious[k] > ious[anchor]:
                    ious[anchor], closest[anchor] = found_ious[k], row
        if peak > 0 and peak >= rescue:
            for k in range(count):
                if found_ious[k] == peak:
                    rescued[found[k]] = row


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
    """The max-IoU matches and IoUs. `hidden`, from `hide_anchors`, is overwritten."""
    tables = *tabulate(array(anchors)), tabulate(array(boxes))[0]
    scratch = np.empty(len(anchors), np.int64), np.empty(len(anchors), np.float32)
    ious = array(hidden)
    closest, rescued = np.full((2, *ious.shape), BACKGROUND, np.int32)
    for image, rows in enumerate(_rows_by_image(offsets, ~array(ignored))):
        results = ious[image], closest[image], rescued[image]
        _match(*tables, rows, horizontal, np.float32(rescue), *scratch, *results)
    matches = np.full_like(closest, NEITHER)
    matches[(ious >= 0) & (ious < np.float32(negative))] = BACKGROUND
    np.copyto(matches, closest, where=ious >= np.float32(positive))
    np.copyto(matches, rescued, where=rescued >= 0)
    return torch.from_numpy(matches).to(hidden.device), torch.from_numpy(ious).to(hidden.device)


@kernel
def _nearest(
    anchors: NDArray[Any],
    boxes: NDArray[Any],
    members: NDArray[Any],
    extents: NDArray[Any],
    bounds: NDArray[Any],
    distances: NDArray[Any],
    nearest: NDArray[Any],
) -> None:
    last = nearest.shape[1] - 1
    for row in range(len(boxes)):
        x, y = boxes[row, 0], boxes[row, 1]
        first = 0
        for run in range(len(members)):
            dx = max(extents[run, 0] - x, x - extents[run, 2], np.float32(0))
            dy = max(extents[run, 1] - y, y - extents[run, 3], np.float32(0))
            bounds[run] = dx * dx + dy * dy
            if bounds[run] < bounds[first]:
                first = run
        # Beginning at the closest run rules out nearly all the others.
        for step in range(len(members)):
            run = first + step - (len(members) if first + step >= len(members) else 0)
            if not bounds[run] <= distances[row, last]:
                continue
            for anchor in range(members[run, 0], members[run, -1] + 1):
                dx, dy = anchors[anchor, 0] - x, anchors[anchor, 1] - y
                distance = dx * dx + dy * dy
                place = last
                while place >= 0 and (
                    distance < distances[row, place]
                    or (distance == distances[row, place] and anchor < nearest[row, place])
                ):
                    if place < last:
                        distances[row, place + 1] = distances[row, place]
                        nearest[row, place + 1] = nearest[row, place]
                    distances[row, place], nearest[row, place] = distance, anchor
                    place -= 1


def nearest_anchors(
    anchors: Tensor, boxes: Tensor, firsts: Tensor, members: Tensor, extents: Tensor, topk: int
) -> Tensor:
    """(G, levels * topk): each level's anchors nearest to each box, or -1 where it runs out."""
    levels = []
    for start, stop in pairwise(firsts.tolist()):
        distances = np.full((len(boxes), topk), np.inf, np.float32)
        levels.append(np.full((len(boxes), topk), -1, np.int64))
        runs = array(members[start:stop]), array(extents[start:stop])
        bounds = np.empty(stop - start, np.float32)
        _nearest(array(anchors), array(boxes), *runs, bounds, distances, levels[-1])
    return torch.from_numpy(np.hstack(levels)).to(boxes.device)
