"""Objects cut by a tile's edge: one box for each, from another tile or joined from the pieces.

NMS alone gets these wrong in three ways. A piece that scores higher suppresses the whole, a small
piece overlaps the whole too little to be suppressed by it, and a long object has no whole at all.
"""

import numpy as np

from gmiou_mmrotate.dota.geometry.fitting import fit_rectangles
from gmiou_mmrotate.dota.geometry.matching import Shapes, Spare, best_of_each
from gmiou_mmrotate.dota.merge.seams import (
    AGREEMENT,
    COVERED,
    REACH_PIXELS,
    Pairs,
    Seams,
    overlap_inside,
)

# A box that replaces a piece, or is joined to it, has at least this share of its score.
REPLACING_SCORE = 0.3
JOINING_SCORE = 0.15
# A joined box has at least this mean IoU with its pieces, each inside its own tile.
FIT = 0.5


def _follow(parents: np.ndarray) -> np.ndarray:
    """The end of each row's chain of parents."""
    while (parents[parents] != parents).any():
        parents = parents[parents]
    return parents


def _find_wholes(seams: Seams, pairs: Pairs) -> np.ndarray:
    """For each row, the row that holds all of it and more of the same object, or else itself."""
    piece, other, _ = pairs
    scores = seams.scores
    # Where the other box is cut too, what the piece has beyond that edge must not be lost.
    slack = np.where(seams.reaches[other], REACH_PIXELS, seams.reach[piece])
    holds = (seams.ends[piece] <= seams.edges[other] + slack).all(1)
    piece, other, _ = pairs.select(holds & (scores[other] >= REPLACING_SCORE * scores[piece]))

    # At each edge the most confident box decides whether the object goes on.
    pair, side = np.nonzero(seams.sees_past(other, piece))
    goes_on = seams.goes_past(other, piece)[pair, side]
    larger = (seams.seen_area(other) > seams.seen_area(piece))[pair]
    piece, other = piece[pair], other[pair]
    edge = piece * 4 + side
    deciding = best_of_each(edge, scores[other], other)
    cut = np.isin(edge, edge[deciding[goes_on[deciding]]])

    # That box may be a piece too, cut elsewhere. Only a larger one takes over, so no chain loops.
    piece, other = piece[cut & goes_on & larger], other[cut & goes_on & larger]
    best = best_of_each(piece, scores[other], other)
    wholes = np.arange(len(scores))
    wholes[piece[best]] = other[best]
    return wholes


def _find_links(seams: Seams, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of pieces that continue each other, each beyond the other's tile."""
    a, b = np.append(pairs.piece, pairs.other), np.append(pairs.other, pairs.piece)
    # A piece has one partner in each other tile, and is that partner's choice too. So a neighbour
    # that lies beside it, or end to end with it, loses to the better match.
    choice = np.unique(np.c_[a, seams.windows[b]], axis=0, return_inverse=True)[1].ravel()
    best = best_of_each(choice, np.tile(pairs.iou, 2) * np.sqrt(seams.scores[b].clip(1e-9)), b)
    a, b, count = a[best], b[best], len(seams.scores)
    low, high = np.sort(seams.scores[np.stack([a, b])], axis=0)
    linked = (
        np.isin(b * count + a, a * count + b)
        & seams.goes_past(a, b).any(1)
        & seams.goes_past(b, a).any(1)
        & (low >= JOINING_SCORE * high)
    )
    return a[linked], b[linked]


def _components(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    """For each row, the first row that links lead to. Each link is given in both directions."""
    firsts = np.arange(count)
    while (firsts[a] != firsts[b]).any():
        np.minimum.at(firsts, firsts[a], firsts[b])
        firsts = _follow(firsts)
    return firsts


def _join(seams: Seams, a: np.ndarray, b: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Put a box for each chain of links into its best row, which becomes the whole of the rest.

    Returns those rows.
    """
    if not len(a):
        return a
    # The box keeps that row's tile, so the choice must not depend on the order of the rows.
    ranking = np.argsort(-seams.scores, kind="stable")
    ranks = np.argsort(ranking)
    firsts = ranking[_components(ranks[a], ranks[b], len(wholes))[ranks]]
    shapes, pieces = seams.shapes, ranking[np.unique(ranks[a])]
    pieces = pieces[np.argsort(firsts[pieces], kind="stable")]
    joined, owners = np.unique(firsts[pieces], return_inverse=True)
    boxes, ious = fit_rectangles(shapes.polygons[pieces], seams.windows[pieces], owners)
    fits = ious > FIT
    joined, pieces = joined[fits], pieces[fits[owners]]
    shapes.update(joined, boxes[fits])
    wholes[pieces] = firsts[pieces]

    # What the pieces one by one could not account for, such as a corner, the joined box may.
    loose = seams.at_edge & (wholes == np.arange(len(wholes)))
    loose[joined] = False
    for piece, box in shapes.index(joined).near(np.flatnonzero(loose)):
        polygons = shapes.polygons
        ious, covered = overlap_inside(polygons[piece], polygons[box], seams.windows[piece])
        best = best_of_each(piece, covered, box)
        best = best[(ious[best] > AGREEMENT) | (covered[best] > COVERED)]
        wholes[piece[best]] = box[best]
    return joined


def resolve_pieces(
    shapes: Shapes, scores: np.ndarray, windows: np.ndarray, iou_threshold: float
) -> tuple[np.ndarray, np.ndarray, Spare]:
    """What NMS is to run on: the rows that are not pieces, all scores, and the pairs to spare.

    `windows` (N, 4) has the bounds of each row's tile, which are infinite where they are unknown.
    Joined boxes are written into `shapes`. A whole rises to the score of its best piece, so that a
    confident object stays confident.
    """
    rows, seams = np.arange(len(scores)), Seams(shapes, scores, windows)
    pairs, leaders = seams.find_pairs()
    if iou_threshold > AGREEMENT:
        pairs = pairs.select(pairs.iou > iou_threshold)
    wholes = _find_wholes(seams, pairs)
    a, b = _find_links(seams, pairs)
    free = (wholes[a] == a) & (wholes[b] == b)
    joined = np.isin(rows, _join(seams, a[free], b[free], wholes))
    # Duplicates go where their leader went. Where four tiles meet, a quarter may lead to a half,
    # and the half to the whole.
    wholes = _follow(np.where(((wholes != rows) | joined)[leaders], wholes[leaders], wholes))
    raised = scores.copy()
    np.maximum.at(raised, wholes, scores)
    completed = np.bincount(wholes, minlength=len(wholes)) > 1

    def neighbours(a: np.ndarray, b: np.ndarray, ious: np.ndarray) -> np.ndarray:
        # A whole touches a neighbour more than its piece did. Where a tile told the two apart,
        # that must not cost either of them.
        told_apart = (completed[a] | completed[b]) & seams.one_tile(a, b) | joined[a] & joined[b]
        return told_apart & (ious <= AGREEMENT)

    return rows[wholes == rows], raised, neighbours
