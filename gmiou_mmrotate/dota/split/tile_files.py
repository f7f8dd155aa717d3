"""Writing a tile's pixels."""

from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.dota.images import png
from gmiou_mmrotate.files import atomic_path

TILE_SUFFIXES = (".png", ".bmp", ".tif", ".jpg")


def write_tile(path: Path, pixels: np.ndarray, compress: bool = False) -> None:
    """Write BGR pixels in the format that the suffix names. `compress` concerns PNG."""
    if path.suffix == ".png":
        pieces = png.encode(pixels, compress)
    else:
        pieces = [cv2.imencode(path.suffix, pixels)[1].tobytes()]
    with atomic_path(path) as aside, aside.open("wb") as file:
        file.writelines(pieces)
