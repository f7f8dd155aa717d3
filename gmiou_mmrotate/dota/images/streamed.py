"""Reading PNG scenes from top to bottom, holding only the rows in use."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from gmiou_mmrotate.dota.images import png
from gmiou_mmrotate.dota.images.headers import Header, unreadable
from gmiou_mmrotate.dota.images.scene import Scene


class StreamedScene(Scene):
    """A window above the rows that are held starts the decoding again from the top."""

    conversion = None

    def __init__(self, path: Path, header: Header, file: BinaryIO) -> None:
        self.path, self.width, self.height = path, header.width, header.height
        self._file = file
        self._rewind()

    def memory(self, size: int) -> int:
        return 2 * 3 * self.width * min(self.height, size)

    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        if y < self._top:
            self._rewind()
        if y + height > self._top + len(self._rows):
            self._advance(y, height)
        return self._rows[y - self._top : y - self._top + height, x : x + width]

    def _rewind(self) -> None:
        self._strips = png.read_strips(self._file)
        # The rows held from `_top` down, and what was left of the last strip below them.
        self._top = 0
        self._rows: np.ndarray = np.empty((0, self.width, 3), np.uint8)
        self._spare = self._rows

    def _advance(self, top: int, count: int) -> None:
        rows = np.empty((count, self.width, 3), np.uint8)
        strip, start = self._rows, self._top - top
        following = [self._spare]
        while True:
            first, last = max(start, 0), min(start + len(strip), count)
            if first < last:
                rows[first:last] = strip[first - start : last - start]
            if last == count:
                break
            start += len(strip)
            try:
                strip = following.pop() if following else next(self._strips)
            except ValueError as error:
                self._rewind()
                raise unreadable(self.path) from error
        self._top, self._rows, self._spare = top, rows, strip[count - start :]
