"""The result of scoring, as numbers, as JSON and as a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gmiou_mmrotate.tables import table_lines

IOU_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
FORMAT_VERSION = 1

_AP_KEYS = ("AP50", "AP75", "AP50:95")
_F1_KEYS = ("F1", "precision", "recall", "threshold")
_COLUMNS = ("objects", "detections", *_AP_KEYS, *_F1_KEYS)


def _summary(aps: np.ndarray) -> dict[str, float]:
    values = aps[0], aps[IOU_THRESHOLDS.index(0.75)], aps.mean()
    return dict(zip(_AP_KEYS, map(float, values), strict=True))


@dataclass(frozen=True)
class Curve:
    """Precision and recall after each detection that counts, best first."""

    scores: np.ndarray
    hits: np.ndarray
    objects: int

    @property
    def precision(self) -> np.ndarray:
        return self.hits.cumsum() / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> np.ndarray:
        return self.hits.cumsum() / max(self.objects, 1)

    def best_f1(self) -> dict[str, float | None]:
        """The best F1, its precision and recall, and the least score to keep in order to get it."""
        if not self.hits.any():
            return {"F1": 0.0, "precision": 0.0, "recall": 0.0, "threshold": None}
        f1 = 2 * self.hits.cumsum() / (np.arange(1, len(self.hits) + 1) + self.objects)
        f1[:-1][self.scores[:-1] == self.scores[1:]] = 0  # No threshold parts equal scores.
        best = f1.argmax()
        return {
            "F1": float(f1[best]),
            "precision": float(self.precision[best]),
            "recall": float(self.recall[best]),
            "threshold": float(self.scores[best]),
        }


@dataclass(frozen=True)
class ClassScores:
    objects: int  # Those that count. With none, the class has no AP.
    detections: int
    aps: np.ndarray  # One for each of IOU_THRESHOLDS.
    curve: Curve  # At IoU 0.5.

    def to_json(self) -> dict[str, Any]:
        measures = {**_summary(self.aps), **self.curve.best_f1()}
        return {
            "objects": self.objects,
            "detections": self.detections,
            **(measures if self.objects else dict.fromkeys(measures)),
        }


def _cell(column: str, value: float | None) -> str:
    if value is None:
        return "-"
    if column in ("objects", "detections"):
        return str(value)
    return f"{value:.3f}" if column == "threshold" else f"{100 * value:.2f}"


@dataclass(frozen=True)
class Scores:
    protocol: str
    scenes: int
    per_class: dict[str, ClassScores]
    absent_scenes: list[str]  # Labelled, but not among the detections' images.
    notes: list[str]  # What a reader should know before trusting the numbers.

    def best_f1(self) -> dict[str, float | None]:
        """As `Curve.best_f1`, with one threshold for the detections of all classes together."""
        curves = [result.curve for result in self.per_class.values()]
        scores = np.concatenate([curve.scores for curve in curves])
        hits = np.concatenate([curve.hits for curve in curves])
        ranking = np.argsort(-scores, kind="stable")
        objects = sum(curve.objects for curve in curves)
        return Curve(scores[ranking], hits[ranking], objects).best_f1()

    def to_json(self) -> dict[str, Any]:
        """Measures are fractions. The means are over the classes that have objects."""
        aps = np.mean([scores.aps for scores in self.per_class.values() if scores.objects], axis=0)
        return {
            "format_version": FORMAT_VERSION,
            "protocol": self.protocol,
            "scenes": self.scenes,
            **_summary(aps),
            **self.best_f1(),
            "per_class": {name: scores.to_json() for name, scores in self.per_class.items()},
            "absent_scenes": self.absent_scenes,
            "notes": self.notes,
        }

    def table(self) -> str:
        """Measures are percentages."""
        result = self.to_json()
        rows = [["class", *_COLUMNS]]
        for name, values in result["per_class"].items():
            rows.append([name, *(_cell(column, values[column]) for column in _COLUMNS)])
        for name, keys in ("mean", _AP_KEYS), ("together", _F1_KEYS):
            rows.append([name, *(_cell(c, result[c]) if c in keys else "" for c in _COLUMNS)])
        heading = f"{self.protocol}; {self.scenes} scene(s)"
        return "\n".join([heading, *table_lines(rows), *self.notes])
