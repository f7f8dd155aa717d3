"""What runs a model file on a batch of tiles: torch for a checkpoint, onnxruntime for ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.framing import Framing

MOST_TILES = 16  # in a batch of the default size


def is_onnx(model: str | Path) -> bool:
    return Path(model).suffix.lower() == ".onnx"


class Runtime(Protocol):
    classes: Sequence[str]
    framing: Framing
    threshold: float | None  # the score of the best F1 in validation
    batch_size: int
    threads: int  # those that it leaves for decoding and merging

    @property
    def tier(self) -> str: ...

    def stage(self, pixels: np.ndarray) -> np.ndarray:
        """Ready a tile for the device. Runs in the reading thread."""

    def detect(self, tiles: Sequence[np.ndarray], scales: Sequence[float]) -> list[Detections]:
        """The detections in each of up to `batch_size` uint8 BGR tiles, divided by its scale."""


def candidate_score(own: float, asked: float | None, vote_iou: float) -> float:
    """The score that a box must exceed to go on to NMS, given the model's own and the user's."""
    if asked is None:
        return own
    # Weak boxes still vote, so that asking for fewer detections does not move the others.
    return min(own, asked) if vote_iou < 1 else asked
