"""Which detections a tile's edge may have cut, and which detections of other tiles match them."""

from typing import NamedTuple

import numpy as np

from gmiou_mmrotate.dota.geometry.matching import Shapes, suppressors
from gmiou_mmrotate.dota.geometry.polygons import areas, clip, intersections, iou_of_areas

# A box reaches an edge if it ends this near it: some pixels, or a share of its own extent.
REACH_PIXELS = 4.0
REACH_SHARE = 0.2
# Where both tiles see, two boxes of one object have an IoU above this. A rectangle around a corner
# that was cut off has at most 0.5.
AGREEMENT = 0.3
# A piece lies inside a box that covers more than this share of it.
COVERED = 0.5
# A slice has a side as long as the box is wide, give or take this share.
SLICE_TOLERANCE = 0.2
# Two boxes of one tile with an IoU above this are duplicates, and the better one stands for both.
DUPLICATE_IOU = 0.5
# Tiles that overlap by less than this share of their size are compared as if they overlapped by it.
LEAST_OVERLAP = 1 / 32

# Turns left, top, right and bottom into distances outwards, so that one rule serves four sides.
_OUTWARDS = np.array([-1, -1, 1, 1])


class Pairs(NamedTuple):
    """Rows of two tiles that may show one object."""

    piece: np.ndarray  # reaches an edge that the other's tile sees past
    other: np.ndarray
    iou: np.ndarray  # inside the area that both tiles see

    def select(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


def overlap_inside(
    a: np.ndarray, b: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Inside windows[i]: the IoU of a[i] and b[i], and the share of a[i] that b[i] covers."""
    seen = clip(a, windows)
    common, area = intersections(seen, b), areas(seen)
    return iou_of_areas(common, area, areas(clip(b, windows))), common / np.maximum(area, 1e-9)


def _side_lengths(polygons: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(polygons[:, :3], axis=1), axis=2)


def _stretch(polygons: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Move the corners that face in the direction of `steps` (N, 2) by that step."""
    spokes = polygons - polygons.mean(1, keepdims=True)
    return polygons + steps[:, None] * ((spokes * steps[:, None]).sum(2, keepdims=True) > 0)


class Seams:
    """Detections on their scenes, each with the bounds of its tile in `windows` (N, 4).

    `edges` and `ends` are the bounds of the tile and of the box, as distances outwards.
    """

    def __init__(self, shapes: Shapes, scores: np.ndarray, windows: np.ndarray) -> None:
        self.shapes, self.scores, self.windows = shapes, scores, windows
        self.edges = edges = windows * _OUTWARDS
        self.ends = ends = np.minimum(shapes.bounds * _OUTWARDS, edges)  # as far as its tile saw
        extents = ends[:, :2] + ends[:, 2:]
        self.reach = np.tile(np.maximum(REACH_SHARE * extents, REACH_PIXELS), 2)
        farthest = np.full((4, shapes.groups.max(initial=0) + 1), -np.inf)
        for of_groups, of_rows in zip(farthest, edges.T, strict=True):
            np.maximum.at(of_groups, shapes.groups, of_rows)
        # An edge that no tile sees past, such as the scene's border, cuts nothing.
        self.reaches = (ends >= edges - self.reach) & (farthest.T[shapes.groups] > edges)
        self.at_edge = self.reaches.any(1) & (shapes.areas > 0)

    def sees_past(self, other: np.ndarray, piece: np.ndarray) -> np.ndarray:
        """(N, 4): the edges that the piece reaches and the other's tile sees past."""
        return self.reaches[piece] & (self.edges[other] > self.edges[piece] + REACH_PIXELS)

    def goes_past(self, other: np.ndarray, piece: np.ndarray) -> np.ndarray:
        """(N, 4): the edges of the piece's tile that the other box goes past."""
        return self.ends[other] > self.edges[piece] + 1

    def one_tile(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (self.windows[a] == self.windows[b]).all(1)

    def seen_area(self, rows: np.ndarray) -> np.ndarray:
        return areas(clip(self.shapes.polygons[rows], self.windows[rows]))

    def find_pairs(self) -> tuple[Pairs, np.ndarray]:
        """The pairs that agree, and for each row the one that stands for it.

        Duplicates are in no pair, or a pile of them on a seam would cost its size squared.
        """
        rows = np.arange(len(self.scores))
        leaders = self._leaders(rows[self.at_edge])
        pieces = rows[self.at_edge & (leaders == rows)]
        margins = self.reaches[pieces] * _OUTWARDS * self._least_overlap(pieces)[:, None]
        self.shapes.search_further(pieces, margins)

        inner = ~self.at_edge & np.isfinite(self.edges[:, 0]) & (self.shapes.areas > 0)
        nearby = np.zeros(len(rows), dtype=bool)
        for other, piece in self.shapes.index(pieces).near(rows[inner]):
            nearby[other[self.sees_past(other, piece).any(1)]] = True
        others = np.append(pieces, rows[nearby & (self._leaders(rows[nearby]) == rows)])

        found = [Pairs(rows[:0], rows[:0], np.zeros(0))]
        for piece, other in self.shapes.index(others).near(pieces):
            touch = (self.edges[piece] + np.roll(self.edges[other], 2, axis=1) >= 0).all(1)
            possible = touch & self.sees_past(other, piece).any(1)
            piece, other = piece[possible], other[possible]
            ious, agree = self._compare(piece, other)
            found.append(Pairs(piece, other, ious).select(agree))
        return Pairs(*map(np.concatenate, zip(*found, strict=True))), leaders

    def _leaders(self, rows: np.ndarray) -> np.ndarray:
        ranking = rows[np.argsort(-self.scores[rows], kind="stable")]
        return suppressors(
            self.shapes, ranking, DUPLICATE_IOU, spare=lambda a, b, _: ~self.one_tile(a, b)
        )

    def _least_overlap(self, rows: np.ndarray) -> np.ndarray:
        return LEAST_OVERLAP * (self.edges[rows, 0] + self.edges[rows, 2])

    def _compare(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The IoU where both tiles see, and whether the two boxes may be of one object."""
        shared = np.minimum(self.edges[a], self.edges[b])
        least = np.minimum(self._least_overlap(a), self._least_overlap(b))
        # Where the tiles share too little, both they and the boxes grow towards each other.
        growth = np.maximum(least[:, None] - shared[:, :2] - shared[:, 2:], 0) / 2
        first, second = self.shapes.polygons[a], self.shapes.polygons[b]
        towards = second.mean(1) - first.mean(1)
        steps = towards * (growth.max(1) / np.maximum(np.hypot(*towards.T), 1e-9))[:, None]
        windows = (shared + np.tile(growth, 2)) * _OUTWARDS
        ious, covered = overlap_inside(_stretch(first, steps), _stretch(second, -steps), windows)
        # A thin slice across the other box overlaps it little, and is its piece all the same.
        widths = _side_lengths(second).min(1)
        across = np.abs(_side_lengths(first) - widths[:, None]).min(1) < SLICE_TOLERANCE * widths
        return ious, (ious > AGREEMENT) | across & (covered > COVERED)
