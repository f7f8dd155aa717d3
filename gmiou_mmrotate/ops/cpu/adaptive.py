"""Adaptive assignment under Numba, one object at a time."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gmiou_mmrotate.ops.cpu.assignment import hide_anchors, rows_by_image
from gmiou_mmrotate.ops.cpu.common import array, describe_row, holds_centre, kernel, overlap
from gmiou_mmrotate.ops.layout import BACKGROUND, TIE, AnchorsAndBoxes, cut_into_runs


@kernel
def _nearest(
    anchors: NDArray[Any],
    boxes: NDArray[Any],
    starts: NDArray[Any],
    extents: NDArray[Any],
    bounds: NDArray[Any],
    distances: NDArray[Any],
    nearest: NDArray[Any],
) -> None:
    last = nearest.shape[1] - 1
    for row in range(len(boxes)):
        x, y = boxes[row, 0], boxes[row, 1]
        first = 0
        for run in range(len(extents)):
            dx = max(extents[run, 0] - x, x - extents[run, 2], np.float32(0))
            dy = max(extents[run, 1] - y, y - extents[run, 3], np.float32(0))
            bounds[run] = dx * dx + dy * dy
            if bounds[run] < bounds[first]:
                first = run
        # Beginning at the closest run rules out nearly all the others.
        for step in range(len(extents)):
            run = first + step - (len(extents) if first + step >= len(extents) else 0)
            if not bounds[run] <= distances[row, last]:
                continue
            for anchor in range(starts[run], starts[run + 1]):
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


def _candidates(
    anchors: NDArray[Any], boxes: NDArray[Any], level_sizes: tuple[int, ...], topk: int
) -> NDArray[Any]:
    """(G, levels * topk): each level's anchors nearest to each box, or -1 where it runs out."""
    firsts, starts = map(np.array, cut_into_runs(level_sizes))
    ends = np.minimum, np.maximum
    extents = np.stack([end.reduceat(xy, starts[:-1]) for end in ends for xy in anchors.T[:2]], 1)
    levels = []
    for first, stop in pairwise(firsts):
        distances = np.full((len(boxes), topk), np.inf, np.float32)
        levels.append(np.full((len(boxes), topk), -1, np.int64))
        runs = starts[first:], extents[first:stop]
        _nearest(anchors, boxes, *runs, np.empty(stop - first, np.float32), distances, levels[-1])
    return np.hstack(levels)


@kernel
def _claim(
    anchors: NDArray[Any],
    boxes: NDArray[Any],
    candidates: NDArray[Any],
    rows: NDArray[Any],
    horizontal: bool,
    found: NDArray[Any],
    found_ious: NDArray[Any],
    ious: NDArray[Any],
    matches: NDArray[Any],
    is_best: NDArray[Any],
) -> None:
    for row in rows:
        box = describe_row(boxes, row)
        count, peak, total, squares = 0, 0.0, 0.0, 0.0
        for anchor in candidates[row]:
            if anchor >= 0:
                found[count] = anchor
                found_ious[count] = overlap(box, describe_row(anchors, anchor), horizontal, False)
                peak, total = max(peak, found_ious[count]), total + found_ious[count]
                count += 1
        best = len(anchors)
        for k in range(count):
            squares += (found_ious[k] - total / count) ** 2
            if found_ious[k] >= TIE * peak:
                best = min(best, found[k])
        least = TIE * (total / count + np.sqrt(squares / max(count - 1, 1)))
        for k in range(count):
            anchor, iou = found[k], found_ious[k]
            fits = iou >= least and holds_centre(box, describe_row(anchors, anchor))
            # An anchor goes to the object whose best candidate it is, then to the higher IoU.
            wins = iou > ious[anchor] if (anchor == best) == is_best[anchor] else anchor == best
            if iou > 0 and (anchor == best or fits) and wins:
                matches[anchor], ious[anchor], is_best[anchor] = row, iou, anchor == best


def match_adaptive(
    batch: AnchorsAndBoxes,
    horizontal: bool,
    ignore_iof: float,
    level_sizes: tuple[int, ...],
    topk: int,
) -> tuple[Tensor, Tensor]:
    anchors, boxes = array(batch.anchors), array(batch.boxes)
    candidates = _candidates(anchors, boxes, level_sizes, topk)
    tables = anchors.astype(np.float64), boxes.astype(np.float64), candidates
    scratch = np.empty(candidates.shape[1], np.int64), np.empty(candidates.shape[1], np.float32)
    ious = np.zeros(batch.shape, np.float32)
    matches = np.full(batch.shape, BACKGROUND, np.int32)
    for image, rows in enumerate(rows_by_image(batch, ignored=False)):
        results = ious[image], matches[image], np.zeros(len(anchors), bool)
        _claim(*tables, rows, horizontal, *scratch, *results)
    return hide_anchors(batch, horizontal, ignore_iof, matches, ious)
