"""Writing a tile's pixels."""

from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.files import write_atomically

TILE_SUFFIXES = (".png", ".bmp", ".tif", ".jpg")

# IMWRITE_PNG_FILTER and two of its values, as numbers: before 4.12 OpenCV lacks them, and
# passes over the option. Left alone it tries every filter, which is four times as slow.
_FILTER, _NO_FILTER, _UP_FILTER = 19, 8, 32
_STORED_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 0, _FILTER, _NO_FILTER)
_COMPRESSED_PNG = (_FILTER, _UP_FILTER)


def with_mask(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """A tile that has data only in part is transparent elsewhere, and keeps its colours there."""
    if valid.all():
        return pixels
    below, right = np.subtract(pixels.shape[:2], valid.shape)
    return np.dstack([pixels, np.pad(valid, ((0, below), (0, right)), "edge") * np.uint8(255)])


def write_tile(path: Path, pixels: np.ndarray, compress: bool = False) -> int:
    """Write BGR(A) pixels in the format that the suffix names, and return the file's size."""
    options = () if path.suffix != ".png" else _COMPRESSED_PNG if compress else _STORED_PNG
    content = cv2.imencode(path.suffix, pixels, options)[1]
    write_atomically(path, content.data)
    return content.size
