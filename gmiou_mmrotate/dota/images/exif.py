"""Showing an image the way up that its EXIF orientation says."""

from pathlib import Path

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.Image import Exif

from gmiou_mmrotate.dota.images.scene import Scene

UPRIGHT = 1
# Whether the stored rows become columns, and whether x and y are then mirrored.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def orientation_of(exif: Exif) -> int:
    return value if (value := exif.get(Tag.Orientation)) in _TURNS else UPRIGHT


def tiff_orientation(path: Path) -> int:
    """GDAL does not report this tag."""
    exif = Exif()
    with path.open("rb") as file:
        try:
            exif.load_from_fp(file)
            return orientation_of(exif)
        except Exception:  # Not a TIFF, or one that only GDAL understands.
            return UPRIGHT


class TurnedScene(Scene):
    """Each region is turned as it is read."""

    def __init__(self, stored: Scene) -> None:
        self.path, self.masked, self._stored = stored.path, stored.masked, stored
        self._transposed, self._mirror_x, self._mirror_y = _TURNS[stored.orientation]
        self.width, self.height = (stored.width, stored.height)[:: -1 if self._transposed else 1]

    @property
    def conversion(self) -> str | None:
        return self._stored.conversion

    def memory(self, size: int) -> int:
        return self._stored.memory(size)

    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        return self._turn(self._stored.region(*self._as_stored(x, y, width, height)))

    def valid(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        return self._turn(self._stored.valid(*self._as_stored(x, y, width, height)))

    def _as_stored(self, x: int, y: int, width: int, height: int) -> tuple[int, int, int, int]:
        x = self.width - x - width if self._mirror_x else x
        y = self.height - y - height if self._mirror_y else y
        return (y, x, height, width) if self._transposed else (x, y, width, height)

    def _turn(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self._transposed else pixels
        return pixels[:: -1 if self._mirror_y else 1, :: -1 if self._mirror_x else 1].copy()
