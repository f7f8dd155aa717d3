"""Checking what a model file says of itself, be it a checkpoint or ONNX. It needs no torch."""

from typing import Any

from gmiou_mmrotate.dota.detections import Detections, format_detections
from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.dota.tiles import MAX_WINDOW, MIN_WINDOW, window_shapes


def check_description(classes: Any, framing: Framing, threshold: Any) -> None:
    if not (isinstance(classes, list) and classes and all(isinstance(c, str) for c in classes)):
        raise ValueError("classes is not a list of names")
    format_detections(Detections.empty(classes))  # refuses names that no file can have
    for name in ("input_size", "tile_size"):
        size = getattr(framing, name)
        if not (isinstance(size, int) and MIN_WINDOW <= size <= MAX_WINDOW):
            raise ValueError(f"{name} is not from {MIN_WINDOW} to {MAX_WINDOW}")
    if len(bytes(framing.padding)) != 3:
        raise ValueError("padding is not a colour")
    window_shapes(framing.tile_size, framing.gap or 0, [1])
    if threshold is not None and not 0 <= threshold <= 1:
        raise ValueError("threshold is not from 0 to 1")
