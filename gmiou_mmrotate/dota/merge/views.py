"""Test-time augmentation: detecting in an image's flips and quarter turns, and fusing the boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geometry.matching import Shapes, suppressors
from gmiou_mmrotate.dota.geometry.polygons import least_rectangles, rectangle_corners

# Two views' boxes are of one object if their IoU is above this.
SAME_OBJECT = 0.4


class View(NamedTuple):
    """An image is mirrored first, and then its rows become columns."""

    transposed: bool
    mirror_x: bool
    mirror_y: bool

    def of(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        return (pixels.swapaxes(0, 1) if self.transposed else pixels).copy()

    def undo(self, points: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Where (..., 2) points of this view lie in an image of this width and height."""
        points = points[..., ::-1] if self.transposed else points
        return np.where([self.mirror_x, self.mirror_y], size - points, points)


VIEWS = [View(*choices) for choices in product((False, True), repeat=3)]


def detect_in_views(
    detect: Callable[[list[np.ndarray]], Sequence[Detections]],
    images: Sequence[np.ndarray],
    scales: Sequence[float],
) -> list[Detections]:
    """What `detect` finds in all views of each (H, W, C) image, fused.

    It is called with one view of all images at a time, and divides its boxes by their `scales`.
    """
    seen: list[list[Detections]] = [[] for _ in images]
    for view in VIEWS:
        found = detect([view.of(image) for image in images])
        for views, each, image, scale in zip(seen, found, images, scales, strict=True):
            size = np.divide(image.shape[1::-1], scale)
            views.append(replace(each, polygons=view.undo(each.polygons, size)))
    return list(map(fuse, seen))


def fuse(views: Sequence[Detections]) -> Detections:
    """One image's detections from several views as one box an object, best first.

    The box is the mean of the views' boxes, weighted by their scores. Its score is the mean over
    all views, so one that few of them see ranks low.
    """
    found = Detections.concatenate(views)
    ranking = np.argsort(-found.scores, kind="stable")
    best = suppressors(Shapes(found.polygons, found.class_ids), ranking, SAME_OBJECT)
    leaders, objects = np.unique(best, return_inverse=True)

    boxes = least_rectangles(found.polygons)
    # A box is itself after a quarter turn that swaps its sides. Of those forms, the mean takes the
    # one nearest in angle to the best box, so it holds at ±90 degrees and for squares.
    turns = np.round((boxes[:, 4] - boxes[best, 4]) / (np.pi / 2))
    boxes[:, 4] -= turns * np.pi / 2
    boxes[:, 2:4] = np.where(turns[:, None] % 2, boxes[:, [3, 2]], boxes[:, 2:4])
    weights = found.scores.clip(1e-12)
    means = np.zeros((len(leaders), 5))
    np.add.at(means, objects, boxes * (weights / np.bincount(objects, weights)[objects])[:, None])

    by_view = np.zeros((len(leaders), len(views)))
    view_ids = np.repeat(np.arange(len(views)), list(map(len, views)))
    np.maximum.at(by_view, (objects, view_ids), found.scores)
    fused = replace(
        found.select(leaders), scores=by_view.mean(1), polygons=rectangle_corners(means)
    )
    return fused.select(np.argsort(-fused.scores, kind="stable"))
