"""Short ways to write labels and detections in tests."""

import numpy as np

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.labels import Labels


def box(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def detect(*rows):
    """Each row is (image, score, polygon), and then a class unless that is "ship"."""
    return Detections.concatenate(
        Detections([image], name or ["ship"], [0], [0], [score], [polygon])
        for image, score, polygon, *name in rows
    )


def label(*polygons, names=None, difficulty=None):
    return Labels(
        np.array(polygons, dtype=float).reshape(-1, 4, 2),
        names or ["ship"] * len(polygons),
        np.array(difficulty or [0] * len(polygons), dtype=int),
    )


def rows_of(detections):
    """(image, score, polygon) of each detection, in order."""
    columns = detections.image_ids, detections.scores.tolist(), detections.polygons.tolist()
    return [
        (detections.images[image], score, list(map(tuple, polygon)))
        for image, score, polygon in zip(*columns, strict=True)
    ]


def random_quads(rng, count, spread, size=20):
    """Simple quadrilaterals, convex and concave, with corners in either direction."""
    angles = (np.arange(4) + rng.uniform(0, 0.9, (count, 4)) + rng.uniform(0, 4, (count, 1))) / 4
    angles *= 2 * np.pi * rng.choice([-1, 1], (count, 1))
    spokes = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    centres = rng.uniform(0, spread, (count, 1, 2))
    return centres + spokes * rng.uniform(0.2 * size, size, (count, 4, 1))
