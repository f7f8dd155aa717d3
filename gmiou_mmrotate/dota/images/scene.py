"""What every open image offers, however it is read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.dota.tiles import PADDING, Window
from gmiou_mmrotate.errors import GmiouError

MAX_SIDE = 200_000
MAX_DECODED_PIXELS = 2**30


def unreadable(path: Path) -> GmiouError:
    return GmiouError(f"{path}: truncated, corrupt or not an image: replace or remove it")


def check_size(path: Path, width: int, height: int, *, whole: bool) -> None:
    """Refuse an image past our limits. `whole` says that all of it may have to be held."""
    if max(width, height) > MAX_SIDE:
        raise GmiouError(f"{path}: {width} x {height} px is over the limit of {MAX_SIDE:,} a side")
    if whole and width * height > MAX_DECODED_PIXELS:
        raise GmiouError(
            f"{path}: {width} x {height} px is over the limit of {MAX_DECODED_PIXELS:,} pixels "
            "for an image that is read whole: save it as a TIFF, and split that"
        )


class Scene(ABC):
    """An open image. Its pixels are decoded on the first read. Use it from one thread at a time."""

    path: Path
    width: int
    height: int
    orientation = 1  # by EXIF, and not yet applied
    masked = False  # whether the file can mark pixels as having no data

    @property
    def files(self) -> list[Path]:
        """Those that the pixels depend on."""
        return [self.path]

    @property
    @abstractmethod
    def conversion(self) -> str | None:
        """The choice of bands and the scaling in words, or None if the pixels are as stored."""

    @abstractmethod
    def memory(self, size: int) -> int:
        """About how many bytes it takes to read the scene in windows of this size."""

    @abstractmethod
    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        """The uint8 BGR pixels of a rectangle inside the scene. It may be a view: do not write."""

    def valid(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        """For each pixel of such a rectangle, False where the file says that it has no data."""
        return np.broadcast_to(True, (height, width))

    def has_data(self, window: Window) -> bool:
        return not self.masked or bool(self.valid(*self.clip(window)).any())

    def clip(self, window: Window) -> tuple[int, int, int, int]:
        """The x, y, width and height of the part of a window that lies inside the scene."""
        width = min(window.size, self.width - window.x)
        height = min(window.size, self.height - window.y)
        if min(window.x, window.y) < 0 or min(width, height) <= 0:
            raise ValueError(f"{window} starts outside the {self.width} x {self.height} px scene")
        return window.x, window.y, width, height

    def read(self, window: Window, padding: Sequence[int] | None = PADDING) -> np.ndarray:
        """A window's uint8 BGR tile, padded at the right and bottom unless `padding` is None."""
        pixels = self.region(*self.clip(window))
        if padding is None:
            return pixels.copy()
        below, right = (window.size - side for side in pixels.shape[:2])
        return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=padding)
