"""What every open image offers, however it is read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.dota.tiles import PADDING, Window


class Scene(ABC):
    """An open image. Its pixels are decoded on the first read. Use it from one thread at a time."""

    path: Path
    width: int
    height: int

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

    def read(self, window: Window, padding: Sequence[int] | None = PADDING) -> np.ndarray:
        """A window's uint8 BGR tile, padded at the right and bottom unless `padding` is None."""
        width = min(window.size, self.width - window.x)
        height = min(window.size, self.height - window.y)
        if min(window.x, window.y) < 0 or min(width, height) <= 0:
            raise ValueError(f"{window} starts outside the {self.width} x {self.height} px scene")
        pixels = self.region(window.x, window.y, width, height)
        if padding is None:
            return pixels.copy()
        below, right = window.size - height, window.size - width
        return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=padding)
