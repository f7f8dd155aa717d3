"""Reading TIFFs by window, through rasterio."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.env import set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError

from gmiou_mmrotate.dota.bands import SAMPLE_SIDE, Bands, describe, stretch_range, to_bgr
from gmiou_mmrotate.dota.images.exif import tiff_orientation
from gmiou_mmrotate.dota.images.scene import Scene, check_size, unreadable
from gmiou_mmrotate.errors import GmiouError

_GDAL_CACHE = 128 * 2**20  # GDAL's own default is a twentieth of the machine's memory
_CHUNK_PIXELS = 2**21  # converted to 8 bits at a time
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_warning_filters = Lock()


@contextmanager
def open_raster(path: Path) -> Iterator[rasterio.DatasetReader]:
    """Open a TIFF. GDAL's faults, also those of later reads, become errors that name it."""
    set_gdal_config("GDAL_CACHEMAX", _GDAL_CACHE)
    try:
        with _warning_filters, warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            # An absolute path is never taken for a URL. Overviews would change the stretch.
            raster = rasterio.open(path.absolute(), driver="GTiff", OVERVIEW_LEVEL="NONE")
        with raster:
            yield raster
    except RasterioIOError as error:
        raise unreadable(path) from error


class RasterScene(Scene):
    """A scene of which only the columns of blocks under the last window are held."""

    def __init__(self, path: Path, raster: rasterio.DatasetReader, bands: Bands) -> None:
        check_size(path, raster.width, raster.height, whole=False)
        if raster.dtypes[0].startswith("complex"):
            raise GmiouError(f"{path}: its values are complex: save their magnitude instead")
        self.path, self.width, self.height = path, raster.width, raster.height
        self._raster, self.orientation = raster, tiff_orientation(path)
        self._block_height, self._block_width = raster.block_shapes[0]
        self._order = bands.choose(raster.count, _default_order(raster), path)
        self._value_range = bands.value_range
        self._palette = None
        if raster.colorinterp[0] == ColorInterp.palette and not bands.value_range:
            colours = raster.colormap(1)
            self._palette = np.array([colours[i][2::-1] for i in range(len(colours))], np.uint8)
        self._deep = raster.dtypes[0] != "uint8" and self._palette is None
        self._held_span = (0, 0, 0, 0)
        self._held: np.ndarray = np.empty((0, 0, 3), np.uint8)

    @property
    def conversion(self) -> str | None:
        every_band = tuple(range(1, self._raster.count + 1))
        if self._order == every_band and self._range() is None:
            return None
        return describe(self._order, self._range())

    def memory(self, size: int) -> int:
        span = min(self.width, size + 2 * self._block_width) * min(self.height, size)
        depth = self._raster.count * np.dtype(self._raster.dtypes[0]).itemsize
        block = self._block_height * self._block_width * depth
        return 3 * span + 2 * block + 48 * _CHUNK_PIXELS + _GDAL_CACHE

    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        # In a TIFF of strips this span is whole rows, which the next windows then share.
        left = x - x % self._block_width
        right = min(x + width + -(x + width) % self._block_width, self.width)
        if self._held_span != (span := (left, right, y, y + height)):
            self._held_span, self._held = (0, 0, 0, 0), self._held[:0, :0].copy()
            self._held, self._held_span = self._read_span(*span), span
        return self._held[:, x - left : x - left + width]

    def _read_span(self, left: int, right: int, top: int, bottom: int) -> np.ndarray:
        value_range = self._range()
        pixels = np.empty((bottom - top, right - left, 3), np.uint8)
        step = max(_CHUNK_PIXELS // (right - left), 1)
        for start in range(top, bottom, step):
            rows = (start, min(start + step, bottom))
            values = self._read(window=(rows, (left, right)))
            chunk = pixels[start - top : start - top + step]
            if self._palette is None:
                chunk[:] = to_bgr(values, value_range)
            else:
                chunk[:] = self._palette[values[0]]
        return pixels

    def _read(self, **where: object) -> np.ndarray:
        values = self._raster.read(list(self._order), **where)
        # Not GDAL's masks: they would take a fourth band of infrared for transparency.
        if self._deep and self._raster.nodata is not None:
            return np.ma.masked_array(values, values == self._raster.nodata)
        return values

    def _range(self) -> tuple[float, float] | None:
        if self._value_range is None and self._deep:
            shape = (len(self._order), min(self.height, SAMPLE_SIDE), min(self.width, SAMPLE_SIDE))
            self._value_range = stretch_range(self._read(out_shape=shape))
        return self._value_range


def _default_order(raster: rasterio.DatasetReader) -> tuple[int, ...]:
    if all(colour in raster.colorinterp for colour in _RGB):
        return tuple(raster.colorinterp.index(colour) + 1 for colour in _RGB)
    return (1, 2, 3) if raster.count >= 3 else (1,)
