"""Replacing the boxes that one object got by their mean, which fits it better than the best one."""

from typing import NamedTuple

import numpy as np

from gmiou_mmrotate.dota.geometry.matching import Shapes, suppressors
from gmiou_mmrotate.dota.geometry.polygons import rectangle_corners


class Vote(NamedTuple):
    """For each object, its best row and its mean box; and for each row, its object."""

    leaders: np.ndarray
    boxes: np.ndarray
    objects: np.ndarray


def vote(boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, iou: float) -> Vote:
    """Each of `(N, 5)` boxes that NMS at `iou` keeps in a group joins those that it suppresses.

    A box counts with the square of its score. The means are long-edge boxes.
    """
    # A box that is not finite becomes one with no area, which meets no other.
    boxes = np.where(np.isfinite(boxes).all(1, keepdims=True), boxes.astype(np.float64), 0)
    ranking = np.argsort(-scores, kind="stable")
    best = suppressors(Shapes(rectangle_corners(boxes), groups), ranking, iou)
    leaders, objects = np.unique(best, return_inverse=True)
    # A box is itself after a quarter turn that swaps its sides. Of those forms, the mean takes the
    # one nearest in angle to the best box, so it holds at ±90 degrees and for squares.
    boxes = _turned(boxes, np.round((boxes[best, 4] - boxes[:, 4]) / (np.pi / 2)))
    weights = scores.astype(np.float64).clip(1e-12) ** 2
    means = np.zeros((len(leaders), 5))
    np.add.at(means, objects, boxes * (weights / np.bincount(objects, weights)[objects])[:, None])
    means = _turned(means, means[:, 3] > means[:, 2])
    means[:, 4] = (means[:, 4] + np.pi / 2) % np.pi - np.pi / 2
    return Vote(leaders, means, objects)


def _turned(boxes: np.ndarray, quarters: np.ndarray) -> np.ndarray:
    sides = np.where(quarters[:, None] % 2, boxes[:, [3, 2]], boxes[:, 2:4])
    return np.column_stack((boxes[:, :2], sides, boxes[:, 4] + quarters * np.pi / 2))
