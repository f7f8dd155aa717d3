"""Bringing an image to the network's input size, in training, testing and prediction alike."""

from typing import Any

import cv2
import numpy as np

from gmiou_mmrotate.dota.images import read_image
from gmiou_mmrotate.dota.tiles import PADDING


def fit_square(image: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    """Scale the long side to `size` and pad the other. Also returns the scale factor."""
    scale = size / max(image.shape[:2])
    if scale != 1:
        # Padded first where the short side would otherwise round to nothing.
        image = _pad(image, int(1 / scale) + 1)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
    return _pad(image, size), scale


def _pad(image: np.ndarray, least: int) -> np.ndarray:
    below, right = (max(least - side, 0) for side in image.shape[:2])
    if not below and not right:
        return image
    return cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=PADDING)


class LoadScene:
    """Reads an image and fits it, with any boxes already loaded, into a `size` px square."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_image(results["img_path"])
        fitted, scale = fit_square(image, self.size)
        results.update(
            img=fitted,
            ori_shape=image.shape[:2],
            img_shape=fitted.shape[:2],
            scale_factor=(scale, scale),
        )
        # mmdet 3.0's PackDetInputs insists on these, even in a pipeline that flips nothing.
        results.setdefault("flip", False)
        results.setdefault("flip_direction", None)
        if "gt_bboxes" in results:
            results["gt_bboxes"].rescale_((scale, scale))
        return results
