"""Test-time augmentation: detecting in an image's flips and quarter turns, and fusing the boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geometry.polygons import least_rectangles, rectangle_corners
from gmiou_mmrotate.dota.merge.voting import vote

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

    The views vote on the box. Its score is the mean over all views, so one that few of them see
    ranks low.
    """
    found = Detections.concatenate(views)
    boxes = least_rectangles(found.polygons)
    leaders, means, objects = vote(boxes, found.scores, found.class_ids, SAME_OBJECT)
    by_view = np.zeros((len(leaders), len(views)))
    view_ids = np.repeat(np.arange(len(views)), list(map(len, views)))
    np.maximum.at(by_view, (objects, view_ids), found.scores)
    fused = replace(
        found.select(leaders), scores=by_view.mean(1), polygons=rectangle_corners(means)
    )
    return fused.select(np.argsort(-fused.scores, kind="stable"))
