"""Photographs: Pillow reads the header, and OpenCV decodes the whole image."""

from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import Image

from gmiou_mmrotate.dota.bands import AUTOMATIC, SAMPLE_SIDE, Bands, describe, stretch_range, to_bgr
from gmiou_mmrotate.dota.images.exif import orientation_of
from gmiou_mmrotate.dota.images.scene import Scene, check_size, unreadable

# Whichever of them a file holds, as scraped files often have the wrong suffix.
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF")
_pixel_limit = Lock()


def _read_header(file: BinaryIO) -> Any:
    """Ordinary aerial scenes pass Pillow's limit on pixels, so ours takes its place."""
    with _pixel_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file, formats=_FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


class PhotoScene(Scene):
    def __init__(self, path: Path, bands: Bands) -> None:
        with path.open("rb") as file:
            try:
                header = _read_header(file)
                self._jpeg_scan = file.tell() if header.format in ("JPEG", "MPO") else 0
                # Pillow's mode for 16-bit colour is plain "RGB"; the stored one is "RGB;16B".
                mode = header.tile[0][3] if header.format == "PNG" else header.mode
                if "exif" in header.info:
                    self.orientation = orientation_of(header.getexif())
            except Exception as error:  # Pillow's parsers raise errors of many kinds.
                raise unreadable(path) from error
        self.path, (self.width, self.height) = path, header.size
        check_size(path, self.width, self.height, whole=True)
        # A BMP's fourth byte is often mere padding.
        self.masked = header.format in ("PNG", "WEBP") and header.has_transparency_data
        self._transparent_grey = header.info.get("transparency")
        self._deep = ";16" in mode
        self._as_stored = bands == AUTOMATIC and not self._deep
        stored = (1,) if mode.startswith(("1", "L", "I")) else (1, 2, 3)
        self._order = bands.choose(len(stored), stored, path)
        self._value_range = bands.value_range
        # Not a cached_property: before Python 3.12 its lock would let one scene decode at a time.
        self._pixels: np.ndarray | None = None
        self._valid = np.broadcast_to(True, (self.height, self.width))

    @property
    def conversion(self) -> str | None:
        return None if self._as_stored else describe(self._order, self._range())

    def memory(self, size: int) -> int:
        # OpenCV's own image and NumPy's copy of it can exist together for a moment.
        per_pixel = (8 if self.masked else 6) * (2 if self._deep else 1)
        return self.path.stat().st_size + per_pixel * self.width * self.height

    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        area = np.s_[y : y + height, x : x + width]
        return (
            self._decoded()[area] if self._as_stored else to_bgr(self._values(area), self._range())
        )

    def valid(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        self._decoded()
        return self._valid[y : y + height, x : x + width]

    def _values(self, area: tuple[slice, slice]) -> np.ndarray:
        values = np.stack([self._decoded()[area][..., 3 - band] for band in self._order])
        return np.ma.masked_array(values, np.broadcast_to(~self._valid[area], values.shape))

    def _range(self) -> tuple[float, float] | None:
        if self._value_range is None and self._deep:
            rows, columns = (-(-side // SAMPLE_SIDE) for side in (self.height, self.width))
            self._value_range = stretch_range(self._values(np.s_[::rows, ::columns]))
        return self._value_range

    def _decoded(self) -> np.ndarray:
        if self._pixels is None:
            data = self.path.read_bytes()
            # Most versions of OpenCV make up the rest of a JPEG that lacks its end marker.
            if self._jpeg_scan and data.rfind(b"\xff\xd9") < self._jpeg_scan:
                raise unreadable(self.path)
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
            flags |= cv2.IMREAD_ANYDEPTH * self._deep
            flags = cv2.IMREAD_UNCHANGED if self.masked else flags
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
            if pixels is None or pixels.shape[:2] != (self.height, self.width):
                raise unreadable(self.path)
            if pixels.ndim == 2:
                self._valid = pixels != self._transparent_grey
                pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
            elif pixels.shape[2] == 4:
                self._valid = pixels[..., 3] > 0
                pixels = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR)
            self._pixels = pixels
        return self._pixels
