"""Which polygons overlap, found through a spatial index: the matcher and NMS."""

from collections.abc import Callable, Iterator

import numpy as np
import shapely

from gmiou_mmrotate.dota.geometry.polygons import areas, bounds, intersections, iou_of_areas

ROUNDING = 1e-10  # An IoU that equals a threshold, but for rounding, is not above it.

# Given pairs of rows and their IoUs, marks the pairs that NMS is to leave alone.
Spare = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_QUERIES_AT_ONCE = 1024  # Bounds the pairs held in memory.


class Shapes:
    """Polygons in numbered groups, such as one class on one scene. Two groups never overlap."""

    def __init__(self, polygons: np.ndarray, groups: np.ndarray) -> None:
        self.polygons = polygons
        self.groups = groups
        self.areas = areas(polygons)
        self.bounds = bounds(polygons)
        self._grid_side = int(np.sqrt(groups.max(initial=0))) + 1
        self._radius = np.abs(self.bounds).max(initial=0)
        self._boxes = self._in_cells(self.bounds, groups)

    def _in_cells(self, rectangles: np.ndarray, groups: np.ndarray) -> np.ndarray:
        # Each group has its own cell of a square grid, so that one index serves them all.
        cells = np.stack(np.divmod(groups, self._grid_side) * 2, axis=1) * (2 * self._radius + 1)
        placed = rectangles.clip(-self._radius, self._radius) + cells
        # A rectangle's diagonal has the same bounds, and is quicker to make.
        return shapely.linestrings(placed.reshape(-1, 2, 2))

    def update(self, rows: np.ndarray, polygons: np.ndarray) -> None:
        """Give some rows new polygons, in place."""
        self.polygons[rows] = polygons
        self.areas[rows], self.bounds[rows] = areas(polygons), bounds(polygons)
        self._boxes[rows] = self._in_cells(self.bounds[rows], self.groups[rows])

    def search_further(self, rows: np.ndarray, margins: np.ndarray) -> None:
        """In searches, add `margins` (N, 4) to the bounds of these rows."""
        self._boxes[rows] = self._in_cells(self.bounds[rows] + margins, self.groups[rows])

    def index(self, rows: np.ndarray) -> "Index":
        return Index(self._boxes, rows)

    def above(
        self, a: np.ndarray, b: np.ndarray, threshold: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the pairs of rows (a[i], b[i]), those with an IoU above `threshold`, and that IoU."""
        low = np.maximum(self.bounds[a, :2], self.bounds[b, :2])
        extent = np.maximum(np.minimum(self.bounds[a, 2:], self.bounds[b, 2:]) - low, 0)
        at_most = iou_of_areas(extent[:, 0] * extent[:, 1], self.areas[a], self.areas[b])
        possible = at_most > threshold
        a, b = a[possible], b[possible]
        common = intersections(self.polygons[a], self.polygons[b])
        ious = iou_of_areas(common, self.areas[a], self.areas[b])
        found = ious > threshold + ROUNDING
        return a[found], b[found], ious[found]


class Index:
    """Some rows of `Shapes`, arranged for searching."""

    def __init__(self, boxes: np.ndarray, rows: np.ndarray) -> None:
        self._boxes = boxes
        self._rows = rows
        self._tree = shapely.STRtree(boxes[rows])

    def near(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs (one of `rows`, an indexed row) whose bounds meet, in batches that split no row."""
        for start in range(0, len(rows), _QUERIES_AT_ONCE):
            batch = rows[start : start + _QUERIES_AT_ONCE]
            asked, found = self._tree.query(self._boxes[batch])
            yield batch[asked], self._rows[found]


def best_of_each(keys: np.ndarray, merit: np.ndarray, tie_break: np.ndarray) -> np.ndarray:
    """For each key, the position of its highest merit; among equals, of the least `tie_break`."""
    order = np.lexsort((tie_break, -merit, keys))
    return order[np.unique(keys[order], return_index=True)[1]]


def match(
    polygons: np.ndarray,
    groups: np.ndarray,
    objects: np.ndarray,
    object_groups: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The object of its group that each polygon overlaps most, and their IoU.

    They are -1 and 0 where no IoU is above `threshold`.
    """
    shapes = Shapes(np.concatenate([objects, polygons]), np.concatenate([object_groups, groups]))
    first = len(objects)
    matches, best_ious = np.full(len(polygons), -1), np.zeros(len(polygons))
    for pairs in shapes.index(np.arange(first)).near(first + np.arange(len(polygons))):
        rows, found, ious = shapes.above(*pairs, threshold)
        best = best_of_each(rows, ious, found)
        matches[rows[best] - first], best_ious[rows[best] - first] = found[best], ious[best]
    return matches, best_ious


def suppressors(
    shapes: Shapes, ranking: np.ndarray, threshold: float, spare: Spare | None = None
) -> np.ndarray:
    """Greedy NMS of the rows in `ranking`, best first.

    For each row of `shapes`, returns the best kept row that suppresses it, or else the row itself.
    """

    def clashes(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, ious = shapes.above(a, b, threshold)
        clash = ~spare(a, b, ious) if spare else slice(None)
        return a[clash], b[clash]

    winners = np.arange(len(shapes.areas))
    if threshold >= 1:
        return winners
    rank = np.full(len(winners), -1)
    rank[ranking] = np.arange(len(ranking))
    alive, everything = rank >= 0, shapes.index(ranking)
    # A batch is settled within itself, and only its survivors meet the rest. So a pile of
    # detections on one object costs its size, not its size squared.
    for start in range(0, len(ranking), _QUERIES_AT_ONCE):
        end = start + _QUERIES_AT_ONCE
        batch = ranking[start:end][alive[ranking[start:end]]]
        # Group by group, the searches stay in the CPU's cache.
        batch = batch[np.argsort(shapes.groups[batch], kind="stable")]
        for a, b in shapes.index(batch).near(batch):
            ordered = rank[a] < rank[b]
            better, worse = clashes(a[ordered], b[ordered])
            for row, other in zip(better.tolist(), worse.tolist(), strict=True):
                if alive[row] and alive[other]:
                    alive[other], winners[other] = False, row
        for a, b in everything.near(batch[alive[batch]]):
            waiting = alive[b] & (rank[b] >= end)
            better, worse = clashes(a[waiting], b[waiting])
            # Backwards, since the last value that a row is given stays.
            alive[worse], winners[worse[::-1]] = False, better[::-1]
    return winners


def polygon_nms(
    shapes: Shapes, ranking: np.ndarray, threshold: float, spare: Spare | None = None
) -> np.ndarray:
    """The rows of `ranking` that greedy NMS keeps, in that order."""
    return ranking[suppressors(shapes, ranking, threshold, spare)[ranking] == ranking]
