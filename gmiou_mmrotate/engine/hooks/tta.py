"""Testing with flips and quarter turns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.models.utils import samplelist_boxtype2tensor
from mmengine.hooks import Hook
from mmengine.structures import InstanceData

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geometry.polygons import least_rectangles
from gmiou_mmrotate.dota.merge.views import detect_in_views
from gmiou_mmrotate.dota.tiles import PADDING
from gmiou_mmrotate.evaluation.samples import blank_sample, to_detections
from gmiou_mmrotate.functional.boxes import long_edge

_STRIDE = 32


class TTAHook(Hook):
    """During a test, the model's detections are those of all eight views of an image, fused."""

    def before_test(self, runner: Any) -> None:
        classes = runner.test_dataloader.dataset.metainfo["classes"]
        runner.model.test_step = partial(_step_in_views, runner.model.test_step, classes)

    def after_test(self, runner: Any) -> None:
        del runner.model.test_step


def _padded(pixels: np.ndarray) -> np.ndarray:
    """Before it is turned, as a tile of `predict` is, so that the network's grid turns with it."""
    below, right = (-side % _STRIDE for side in pixels.shape[:2])
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=PADDING)


def _step_in_views(step: Callable[[dict], list], classes: Sequence[str], batch: dict) -> list:
    samples = batch["data_samples"]
    # A resize may scale x and y a little differently, and a quarter turn would swap the two.
    scales = [sample.scale_factor[0] for sample in samples]

    def detect(views: list[np.ndarray]) -> list[Detections]:
        inputs = [torch.from_numpy(view).permute(2, 0, 1) for view in views]
        found = step(dict(inputs=inputs, data_samples=list(map(blank_sample, views, scales))))
        return [to_detections("image", classes, each.pred_instances) for each in found]

    images = [_padded(image.permute(1, 2, 0).numpy()) for image in batch["inputs"]]
    fused = detect_in_views(detect, images, scales)
    for sample, scale, found in zip(samples, scales, fused, strict=True):
        boxes = least_rectangles(found.polygons * scale / sample.scale_factor)
        sample.pred_instances = InstanceData(
            bboxes=long_edge(torch.from_numpy(boxes).float()),
            scores=torch.from_numpy(found.scores).float(),
            labels=torch.from_numpy(found.class_ids),
        )
    samplelist_boxtype2tensor(samples)
    return samples
