"""Objects cut by a tile's edge: telling a piece from the whole that another tile holds.

NMS alone gets these wrong in two ways. A piece that scores higher suppresses the whole, and a small
piece overlaps the whole too little to be suppressed by it.
"""

import numpy as np

from gmiou_mmrotate.dota.geometry.matching import Shapes, Spare, best_of_each
from gmiou_mmrotate.dota.geometry.polygons import areas, clip, intersections, iou_of_areas

# A box reaches an edge if it ends this near it: some pixels, or a share of its own extent.
REACH_PIXELS = 4.0
REACH_SHARE = 0.1
# Inside the piece's tile, piece and whole have an IoU above this. A rectangle around a corner that
# was cut off has at most 0.5.
AGREEMENT = 0.3
# The whole has at least this share of the piece's score.
CREDIBILITY = 0.3

# Turns left, top, right and bottom into distances outwards, so that one rule serves four sides.
_OUTWARDS = np.array([-1, -1, 1, 1])


def _find_wholes(
    shapes: Shapes, scores: np.ndarray, windows: np.ndarray, agreement: float
) -> np.ndarray:
    """For each row, the row that holds more of the same object, or else itself."""
    edges = windows * _OUTWARDS
    ends = np.minimum(shapes.bounds * _OUTWARDS, edges)  # Only what its tile saw counts.
    reach = np.tile(np.maximum(REACH_SHARE * (ends[:, :2] + ends[:, 2:]), REACH_PIXELS), 2)
    farthest = np.full((4, shapes.groups.max(initial=0) + 1), -np.inf)
    for of_groups, of_rows in zip(farthest, edges.T, strict=True):
        np.maximum.at(of_groups, shapes.groups, of_rows)
    # An edge that no tile sees past, such as the scene's border, cuts nothing.
    reaches = (ends >= edges - reach) & (farthest.T[shapes.groups] > edges)
    wholes = np.arange(len(scores))
    suspects = np.flatnonzero(reaches.any(1))
    for piece, other in shapes.everything.near(suspects):
        # A witness has the piece inside its own tile, and sees past an edge that the piece reaches.
        sees_past = reaches[piece] & (edges[other] > edges[piece] + REACH_PIXELS)
        witness = (
            sees_past.any(1)
            & np.isfinite(edges[other, 0])
            & (ends[piece] <= edges[other] + reach[piece]).all(1)
            & (scores[other] >= CREDIBILITY * scores[piece])
        )
        piece, other, sees_past = piece[witness], other[witness], sees_past[witness]

        seen = clip(shapes.polygons[piece], windows[piece])
        seen_area = areas(seen)
        expected_area = areas(clip(shapes.polygons[other], windows[piece]))
        common = intersections(seen, shapes.polygons[other])
        agrees = iou_of_areas(common, seen_area, expected_area) > agreement

        # At each edge the most confident witness decides whether the object goes on.
        pair, side = np.nonzero(sees_past & agrees[:, None])
        piece, other = piece[pair], other[pair]
        edge = piece * 4 + side
        goes_on = ends[other, side] > edges[piece, side] + 1
        deciding = best_of_each(edge, scores[other], other)
        cut = np.isin(edge, edge[deciding[goes_on[deciding]]])

        # That witness may be a piece too, cut elsewhere. Only one with more area takes over, so no
        # chain of pieces can loop.
        area = areas(clip(shapes.polygons[other], windows[other]))
        fuller = cut & goes_on & (area > seen_area[pair])
        piece, other = piece[fuller], other[fuller]
        best = best_of_each(piece, scores[other], other)
        wholes[piece[best]] = other[best]
    return wholes


def absorb_pieces(
    shapes: Shapes, scores: np.ndarray, windows: np.ndarray, iou_threshold: float
) -> tuple[np.ndarray, np.ndarray, Spare]:
    """What NMS is to run on: the rows that are not pieces, all scores, and the pairs to spare.

    `windows` (N, 4) has the bounds of each row's tile, which are infinite where they are unknown.
    A whole rises to the score of its best piece, so that a confident object stays confident.
    """
    wholes = _find_wholes(shapes, scores, windows, max(AGREEMENT, iou_threshold))
    # Where four tiles meet, a quarter may lead to a half, and the half to the whole.
    while (wholes[wholes] != wholes).any():
        wholes = wholes[wholes]
    raised = scores.copy()
    np.maximum.at(raised, wholes, scores)
    completed = np.bincount(wholes, minlength=len(wholes)) > 1

    def neighbours(a: np.ndarray, b: np.ndarray, ious: np.ndarray) -> np.ndarray:
        # A whole touches a neighbour more than its piece did. Where one tile told the two apart,
        # that must not cost either of them.
        one_tile = (windows[a] == windows[b]).all(1)
        return (completed[a] | completed[b]) & one_tile & (ious <= AGREEMENT)

    return np.flatnonzero(wholes == np.arange(len(wholes))), raised, neighbours
