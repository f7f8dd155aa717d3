"""Training images, decoded once for all their windows."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gmiou_mmrotate import log
from gmiou_mmrotate.dota.bands import AUTOMATIC
from gmiou_mmrotate.dota.framing import rescale
from gmiou_mmrotate.dota.images import read_image
from gmiou_mmrotate.dota.images.regions import read_region
from gmiou_mmrotate.dota.images.scene import MAX_DECODED_PIXELS
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.parallel import default_workers, map_ahead

_PIXELS_DECODED_AT_ONCE = 2**28


class PixelStore:
    """Images decoded once and shrunk by `scale`, in a temporary file that has no name.

    The system keeps as much of it in memory as there is room for, forked workers share it, and it
    goes when the run ends, even by a kill. Images beyond `limit` bytes are read at each use.
    """

    def __init__(
        self, paths: Sequence[Path], shapes: np.ndarray, scale: float, limit: float, ranks: int = 1
    ) -> None:
        self._arguments = paths, shapes, scale, limit, ranks
        self._paths, self._shapes, self._scale = paths, shapes, scale
        self._images: dict[int, np.ndarray] = {}
        room = min(limit, shutil.disk_usage(tempfile.gettempdir()).free / (2 * ranks))
        pixels, chosen = shapes.prod(1), []
        # The largest first, since they take longest to decode for one window.
        for index in np.argsort(-pixels, kind="stable").tolist():
            if (size := 3 * pixels[index] * scale**2) <= room and pixels[
                index
            ] <= MAX_DECODED_PIXELS:
                chosen.append(index)
                room -= size
        if chosen:
            threads = min(default_workers(), _PIXELS_DECODED_AT_ONCE // pixels[chosen[0]] + 1)
            self._fill(chosen, int(threads))
        if limit and (left := len(paths) - len(chosen)):
            log.warn(
                f"{left:,} of {len(paths):,} images are decoded at each use, which is slower: "
                "raise the dataset's cache_gib, or set TMPDIR to a folder with more room"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker cannot share the file, and a copy each would pass the limit.
        return PixelStore, (*self._arguments[:3], 0)

    def _decode(self, index: int) -> np.ndarray:
        return np.ascontiguousarray(rescale(read_image(self._paths[index]), self._scale))

    def _fill(self, indices: list[int], threads: int) -> None:
        places = []
        with tempfile.TemporaryFile() as file:
            for image in map_ahead(self._decode, indices, threads):
                places.append((file.tell(), image.shape))
                try:
                    file.write(image.data)
                    file.flush()
                except OSError as error:
                    raise GmiouError(
                        f"cannot keep the decoded images in {tempfile.gettempdir()} "
                        f"({error.strerror}): set TMPDIR, or lower the dataset's cache_gib"
                    ) from error
            content = np.memmap(file, np.uint8, "r")
        for index, (start, shape) in zip(indices, places, strict=True):
            self._images[index] = np.ndarray(shape, np.uint8, content, start)

    def around(
        self, index: int, centre: np.ndarray, reach: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Pixels that cover `reach` on each side of a point, as far as the image goes.

        Also returns their origin and scale: a point `p` of the image is at `(p - origin) * scale`.
        """
        scale = self._scale
        if index in self._images:
            return self._images[index], np.zeros(2), scale
        size, margin = self._shapes[index, ::-1], reach + 2 / scale
        start = np.floor(centre - margin).clip(0, size - 1).astype(int)
        stop = np.ceil(centre + margin).clip(start + 1, size).astype(int)
        pixels = read_region(
            self._paths[index], AUTOMATIC, *start.tolist(), *(stop - start).tolist()
        )
        return rescale(pixels, scale), start, scale
