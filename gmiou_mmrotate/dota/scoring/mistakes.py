"""Each scene's hits, misses and false alarms, as the score counts them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gmiou_mmrotate.dota.scoring.protocol import Comparison, judge

WORST_SCENES = 10


class Verdict(IntEnum):
    HIT = 0
    MISS = 1
    FALSE_ALARM = 2
    IGNORED = 3  # a difficult object, whether it was found or not


MISTAKES = Verdict.MISS, Verdict.FALSE_ALARM


@dataclass(frozen=True)
class JudgedScene:
    """A row for each hit, false alarm, missed object and ignored object."""

    name: str
    polygons: np.ndarray
    verdicts: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray  # NaN for an object


def worst_scenes(comparison: Comparison, min_score: float | None) -> Iterator[JudgedScene]:
    """The scenes that have mistakes at IoU > 0.5, from the one that has the most."""
    objects = comparison.objects
    confident = comparison.detections.scores >= (-np.inf if min_score is None else min_score)
    detections, matches = comparison.detections.select(confident), comparison.matches[confident]
    hits, counted = judge(matches, objects.ignored)
    left = np.setdiff1d(np.arange(len(objects.ignored)), matches[hits])
    scene_ids, *columns = (
        np.concatenate([of_detections[counted], of_objects[left]])
        for of_detections, of_objects in (
            (detections.image_ids, objects.scene_ids),
            (detections.polygons, objects.polygons),
            (
                np.where(hits, Verdict.HIT, Verdict.FALSE_ALARM),
                np.where(objects.ignored, Verdict.IGNORED, Verdict.MISS),
            ),
            (detections.class_ids, objects.class_ids),
            (detections.scores, np.full(len(objects.ignored), np.nan)),
        )
    )
    counts = np.bincount(scene_ids[np.isin(columns[1], MISTAKES)])
    order = np.argsort(scene_ids, kind="stable")
    starts = np.searchsorted(scene_ids[order], np.arange(len(counts) + 1))
    for scene in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        rows = order[starts[scene] : starts[scene + 1]]
        yield JudgedScene(detections.images[scene], *(column[rows] for column in columns))
