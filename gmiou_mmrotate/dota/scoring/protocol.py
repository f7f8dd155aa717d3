"""Scoring by DOTA's protocol for oriented boxes (Task 1)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.detections import Detections, number_names
from gmiou_mmrotate.dota.geometry.matching import ROUNDING, match
from gmiou_mmrotate.dota.labels import Labels, classes_of, order_classes
from gmiou_mmrotate.dota.merge import MERGE_IOU, merge_tiles
from gmiou_mmrotate.dota.other_detectors import (
    drop_suffixes,
    has_tiles,
    refuse_fractions,
    spell_classes,
)
from gmiou_mmrotate.dota.scoring.results import IOU_THRESHOLDS, ClassScores, Curve, Scores
from gmiou_mmrotate.dota.tiles import is_tile
from gmiou_mmrotate.errors import GmiouError

AP_RULES = ("11-point", "area")

# As DOTA_devkit computes them: three lie just above 0.3, 0.6 and 0.7, so that a recall of exactly
# that misses its point. Scores must equal the server's, so the quirk stays.
_RECALL_POINTS = np.arange(11) * 0.1


@dataclass(frozen=True)
class GroundTruth:
    """The labels of all scenes, numbered as the detections that they are compared with."""

    scene_ids: np.ndarray
    class_ids: np.ndarray
    polygons: np.ndarray
    ignored: np.ndarray


@dataclass(frozen=True)
class Comparison:
    """Detections, best first, each with the object of its class that it overlaps most."""

    detections: Detections
    objects: GroundTruth
    matches: np.ndarray  # -1 for none with an IoU above 0.5
    ious: np.ndarray
    count_difficult: bool
    absent_scenes: list[str]
    notes: list[str]

    def scores(self, ap_rule: str = "11-point") -> Scores:
        if ap_rule not in AP_RULES:
            raise ValueError(f"ap_rule must be one of {AP_RULES}, not {ap_rule!r}")
        classes, objects = self.detections.classes, self.objects
        counts = np.bincount(objects.class_ids[~objects.ignored], minlength=len(classes))
        per_class = {}
        for class_id, name in enumerate(classes):
            rows = np.flatnonzero(self.detections.class_ids == class_id)
            curves = (self._curve(rows, iou, counts[class_id]) for iou in IOU_THRESHOLDS)
            first = next(curves)
            aps = np.array([average_precision(curve, ap_rule) for curve in chain([first], curves)])
            per_class[name] = ClassScores(int(counts[class_id]), len(rows), aps, first)
        protocol = (
            "DOTA Task 1: labelled quadrilaterals, IoU > threshold, difficult objects "
            f"{'counted' if self.count_difficult else 'ignored'}, {ap_rule} AP"
        )
        return Scores(
            protocol, len(self.detections.images), per_class, self.absent_scenes, self.notes
        )

    def _curve(self, rows: np.ndarray, iou_threshold: float, objects: int) -> Curve:
        matches = np.where(self.ious[rows] > iou_threshold + ROUNDING, self.matches[rows], -1)
        hits, counted = judge(matches, self.objects.ignored)
        return Curve(self.detections.scores[rows[counted]], hits[counted], objects)


def judge(matches: np.ndarray, ignored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which detections, given best first, are the first on an object, and which count at all."""
    matched = np.flatnonzero(matches >= 0)
    hits, counted = np.zeros(len(matches), dtype=bool), np.ones(len(matches), dtype=bool)
    hits[matched[np.unique(matches[matched], return_index=True)[1]]] = True
    counted[matched] = ~ignored[matches[matched]]
    return hits & counted, counted


def average_precision(curve: Curve, ap_rule: str) -> float:
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    if ap_rule == "area":
        return float((envelope * np.diff(curve.recall, prepend=0)).sum())
    return float(np.append(envelope, 0)[np.searchsorted(curve.recall, _RECALL_POINTS)].mean())


def _on_scenes(
    detections: Detections, labels: Mapping[str, Labels], merge_iou: float, plain_nms: bool
) -> tuple[Detections, list[str], list[str]]:
    """The detections with their images numbered as in `labels`, the scenes they lack, and notes."""
    notes = []
    if has_tiles(detections, labels):
        detections = merge_tiles(detections, merge_iou, scenes=labels, plain_nms=plain_nms)
        rule = ", by NMS alone" * plain_nms
        notes.append(f"Tile detections were merged at IoU {merge_iou:g}{rule}.")
    elif all(map(is_tile, labels)):
        notes.append("The labels are of tiles, so overlaps count twice: this is not DOTA's score.")
    detections = drop_suffixes(detections, labels)
    if unknown := [name for name in detections.images if name not in labels]:
        raise GmiouError(
            f"there are detections on {text.some_of(unknown)}, but no label file: "
            "name the labels of these scenes, or remove their detections"
        )
    if absent := sorted(set(labels) - set(detections.images)):
        notes.append(f"No detections on {text.some_of(absent)}: objects there count as missed.")
    if dropped := sum(scene.dropped for scene in labels.values()):
        notes.append(f"{dropped} label(s) with no area were dropped.")
    scene_ids = number_names(detections.images, {name: i for i, name in enumerate(labels)})
    image_ids = scene_ids[detections.image_ids]
    return replace(detections, images=list(labels), image_ids=image_ids), absent, notes


def _class_ids(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Each name's place in `classes`, in any letter case, or -1."""
    places = {name.casefold(): place for place, name in enumerate(classes)}
    return np.array([places.get(name.casefold(), -1) for name in names], dtype=np.int64)


def _choose_classes(
    detected: Sequence[str], labelled: Sequence[str], chosen: Sequence[str] | None
) -> tuple[str, ...]:
    if not labelled:
        raise GmiouError("the labels hold no object, so there is nothing to score")
    unlabelled = list(compress(detected, _class_ids(detected, labelled) < 0))
    if detected and len(unlabelled) == len(detected):
        raise GmiouError(
            f"the detections are of {text.some_of(detected)} and the labels of "
            f"{text.some_of(labelled)}: give the classes the same names"
        )
    known = order_classes([*labelled, *unlabelled])
    if chosen is None:
        return known
    if unknown := list(compress(chosen, _class_ids(chosen, known) < 0)):
        raise GmiouError(f"no class {text.some_of(unknown)}; the known ones are {', '.join(known)}")
    return order_classes(chosen)


def _gather(labels: Sequence[Labels], classes: Sequence[str], count_difficult: bool) -> GroundTruth:
    class_ids = _class_ids([name for scene in labels for name in scene.names], classes)
    kept = class_ids >= 0
    return GroundTruth(
        np.repeat(np.arange(len(labels)), [len(scene.names) for scene in labels])[kept],
        class_ids[kept],
        np.concatenate([scene.polygons for scene in labels])[kept],
        np.concatenate([scene.difficulty != 0 for scene in labels])[kept] & (not count_difficult),
    )


def compare(
    detections: Detections,
    labels: Mapping[str, Labels],
    *,
    classes: Sequence[str] | None = None,
    count_difficult: bool = False,
    merge_iou: float = MERGE_IOU,
    plain_nms: bool = False,
) -> Comparison:
    """Merge tile detections where the labels are of scenes, then match them to the objects.

    Args:
        labels: By scene name. Every scene is scored, whether it has detections or not.
        classes: Score only these. By default, all that the labels or the detections have.
        count_difficult: Count difficult objects like any other, as DOTA v1.5 and v2.0 do.
        plain_nms: Merge tiles by NMS alone, as DOTA_devkit and MMRotate do.
    """
    refuse_fractions(detections)
    labelled = classes_of(labels.values())
    detections = spell_classes(detections, labelled)
    classes = _choose_classes(detections.classes, labelled, classes)
    objects = _gather(list(labels.values()), classes, count_difficult)
    if objects.ignored.all():
        raise GmiouError(
            f"no object of {text.some_of(classes)} counts: all are difficult or none is labelled"
        )

    detections, absent, notes = _on_scenes(detections, labels, merge_iou, plain_nms)
    class_ids = _class_ids(detections.classes, classes)[detections.class_ids]
    ranking = np.argsort(-detections.scores, kind="stable")
    ranking = ranking[class_ids[ranking] >= 0]
    ranked = replace(
        detections.select(ranking), classes=list(classes), class_ids=class_ids[ranking]
    )
    matches, ious = match(
        ranked.polygons,
        ranked.image_ids * len(classes) + ranked.class_ids,
        objects.polygons,
        objects.scene_ids * len(classes) + objects.class_ids,
        IOU_THRESHOLDS[0],
    )
    return Comparison(ranked, objects, matches, ious, count_difficult, absent, notes)


def score(
    detections: Detections, labels: Mapping[str, Labels], ap_rule: str = "11-point", **options: Any
) -> Scores:
    """AP at ten IoU thresholds, by the "11-point" or the "area" rule. Options are `compare`'s."""
    return compare(detections, labels, **options).scores(ap_rule)
