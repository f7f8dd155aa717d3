"""Which classes a detector takes for which."""

import numpy as np

from gmiou_mmrotate.dota.geometry.matching import match
from gmiou_mmrotate.dota.scoring.protocol import Comparison, judge
from gmiou_mmrotate.dota.scoring.results import IOU_THRESHOLDS


def confusion_matrix(comparison: Comparison, min_score: float) -> np.ndarray:
    """Counts at IoU > 0.5, by labelled class (row) and detected class (column).

    The last column has the missed objects, and the last row the detections of nothing new.
    The diagonal has the hits that the score counts.
    """
    objects = comparison.objects
    confident = comparison.detections.scores >= min_score
    detections, matches = comparison.detections.select(confident), comparison.matches[confident]
    hits, counted = judge(matches, objects.ignored)
    found = np.where(hits, matches, -1)

    # What matched no object of its own class may take one that is left over, of any class.
    strays = np.flatnonzero(matches < 0)
    left = np.setdiff1d(np.arange(len(objects.ignored)), found)
    mistaken, _ = match(
        detections.polygons[strays],
        detections.image_ids[strays],
        objects.polygons[left],
        objects.scene_ids[left],
        IOU_THRESHOLDS[0],
    )
    firsts, counted[strays] = judge(mistaken, objects.ignored[left])
    found[strays[firsts]] = left[mistaken[firsts]]

    nothing = len(detections.classes)
    matrix = np.zeros((nothing + 1, nothing + 1), dtype=np.int64)
    labelled = np.append(objects.class_ids, nothing)[found]
    np.add.at(matrix, (labelled[counted], detections.class_ids[counted]), 1)
    missed = np.setdiff1d(np.flatnonzero(~objects.ignored), found)
    matrix[:, nothing] = np.bincount(objects.class_ids[missed], minlength=nothing + 1)
    return matrix
