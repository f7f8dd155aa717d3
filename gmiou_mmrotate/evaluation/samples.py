"""From what a model predicts for an image to `Detections`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.functional.boxes import corners


def blank_sample(pixels: np.ndarray, scale: float) -> DetDataSample:
    """What a model needs to know of an input that has been scaled by `scale`."""
    shape = pixels.shape[:2]
    original = tuple(round(side / scale) for side in shape)
    meta = dict(img_shape=shape, ori_shape=original, scale_factor=(scale, scale))
    return DetDataSample(metainfo=meta)


def to_detections(image: str, classes: Sequence[str], found: Any) -> Detections:
    """One image's predicted `bboxes`, `scores` and `labels`."""
    labels, boxes = found["labels"].cpu(), found["bboxes"]
    polygons = corners(getattr(boxes, "tensor", boxes).cpu().double())
    columns = torch.zeros_like(labels), labels, found["scores"].cpu(), polygons
    return Detections([image], list(classes), *(column.numpy() for column in columns))


def source_of(path: str, dataset_meta: Mapping[str, Any]) -> tuple[str, Bands, Any]:
    """The file of a data set's image, its bands, and the image's region in it, if it is a part."""
    path, region = dataset_meta.get("regions", {}).get(path, (path, None))
    return path, dataset_meta.get("bands", {}).get(path, AUTOMATIC), region


def tested_detections(path: str, found: Any, dataset_meta: Mapping[str, Any]) -> Detections:
    """Those of a data set's image. In our own data set, none is left where it has no data."""
    detections = to_detections(Path(path).stem, dataset_meta["classes"], found)
    if len(detections) and "bands" in dataset_meta:
        path, bands, region = source_of(path, dataset_meta)
        with open_scene(path, bands) as scene:
            if scene.masked:
                return detections.on_data(scene.valid(*region or (0, 0, scene.width, scene.height)))
    return detections
