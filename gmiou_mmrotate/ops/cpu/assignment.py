"""Ignore regions and max-IoU assignment under Numba, one box at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmiou_mmrotate.ops.cpu.common import array, box_at, kernel, neighbours, overlap, tabulate
from gmiou_mmrotate.ops.layout import BACKGROUND, NEITHER, TIE, AnchorsAndBoxes


def rows_by_image(batch: AnchorsAndBoxes, ignored: bool) -> Iterator[NDArray[Any]]:
    """Each image's rows of ignore regions, or else of objects."""
    wanted = array(batch.ignored) == ignored
    for start, stop in pairwise(batch.offsets.tolist()):
        yield np.arange(len(wanted))[start:stop][wanted[start:stop]]


def _tables(batch: AnchorsAndBoxes) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    return *tabulate(array(batch.anchors)), tabulate(array(batch.boxes))[0]


@kernel
def _hide(
    anchors: NDArray[Any],
    extents: NDArray[Any],
    boxes: NDArray[Any],
    rows: NDArray[Any],
    horizontal: bool,
    threshold: float,
    found: NDArray[Any],
    matches: NDArray[Any],
    ious: NDArray[Any],
) -> None:
    for row in rows:
        region = box_at(boxes, row)
        for k in range(neighbours(region, anchors, extents, 0, len(ious), found)):
            anchor = found[k]
            cover = np.float32(overlap(box_at(anchors, anchor), region, horizontal, True))
            if matches[anchor] < 0 and cover > threshold:
                matches[anchor], ious[anchor] = NEITHER, -1


def hide_anchors(
    batch: AnchorsAndBoxes,
    horizontal: bool,
    threshold: float,
    matches: NDArray[Any],
    ious: NDArray[Any],
) -> tuple[Tensor, Tensor]:
    """Ignore each anchor that has no object if a region covers more than `threshold` of it."""
    if threshold > 0 and batch.ignored.any():
        tables, found = _tables(batch), np.empty(len(batch.anchors), np.int64)
        for image, rows in enumerate(rows_by_image(batch, ignored=True)):
            results = matches[image], ious[image]
            _hide(*tables, rows, horizontal, np.float32(threshold), found, *results)
    device = batch.anchors.device
    return torch.from_numpy(matches).to(device), torch.from_numpy(ious).to(device)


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
            found_ious[k] = overlap(box, box_at(anchors, anchor), horizontal, False)
            peak = max(peak, found_ious[k])
            if found_ious[k] > ious[anchor]:
                ious[anchor], closest[anchor] = found_ious[k], row
        if peak > 0 and peak >= rescue:
            for k in range(count):
                if found_ious[k] >= TIE * peak:
                    rescued[found[k]] = row


def match_max_iou(
    batch: AnchorsAndBoxes,
    horizontal: bool,
    ignore_iof: float,
    positive: float,
    negative: float,
    rescue: float,
) -> tuple[Tensor, Tensor]:
    tables = _tables(batch)
    scratch = np.empty(len(batch.anchors), np.int64), np.empty(len(batch.anchors), np.float32)
    ious = np.zeros(batch.shape, np.float32)
    closest, rescued = np.full((2, *ious.shape), BACKGROUND, np.int32)
    for image, rows in enumerate(rows_by_image(batch, ignored=False)):
        results = ious[image], closest[image], rescued[image]
        _match(*tables, rows, horizontal, np.float32(rescue), *scratch, *results)
    matches = np.full_like(closest, NEITHER)
    matches[ious < np.float32(negative)] = BACKGROUND
    np.copyto(matches, closest, where=ious >= np.float32(positive))
    np.copyto(matches, rescued, where=rescued >= 0)
    return hide_anchors(batch, horizontal, ignore_iof, matches, ious)
