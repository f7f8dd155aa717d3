"""Rasters: read by window, with the masks that GDAL finds."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from gmiou_mmrotate.dota.bands import SAMPLE_SIDE, Bands, describe, stretch_range, to_bgr
from gmiou_mmrotate.dota.images.exif import tiff_orientation
from gmiou_mmrotate.dota.images.gdal import CACHE_BYTES, open_raster
from gmiou_mmrotate.dota.images.scene import Scene, check_size
from gmiou_mmrotate.errors import GmiouError

_CHUNK_PIXELS = 2**21  # converted to 8 bits at a time
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class RasterScene(Scene):
    """A scene of which only the columns of blocks under the last window are held."""

    def __init__(self, path: Path, raster: rasterio.DatasetReader, bands: Bands) -> None:
        check_size(path, raster.width, raster.height, whole=False)
        self.path, self.width, self.height = path, raster.width, raster.height
        self._raster, self.orientation = raster, tiff_orientation(path)
        self._block_height, self._block_width = raster.block_shapes[0]
        self._palette = _palette(raster)
        self._stored = tuple(raster.indexes) if self._palette is None else (1, 2, 3)
        default = _default_order(raster) if self._palette is None else self._stored
        self._order = bands.choose(len(self._stored), default, path)
        self._indexes = list(self._order) if self._palette is None else [1]

        dtype, *others = {raster.dtypes[index - 1] for index in self._indexes}
        if others:
            raise GmiouError(f"{path}: its bands differ in type: choose like ones with --bands")
        if dtype.startswith("complex"):
            raise GmiouError(f"{path}: its values are complex: save their magnitude instead")
        self._value_range = bands.value_range
        few_bits = "NBITS" in raster.tags(1, "IMAGE_STRUCTURE")
        self._stretched = (dtype != "uint8" or few_bits) and self._palette is None

        # Infrared is often tagged as alpha by mistake, so a band that is asked for is no mask.
        unchosen = set(raster.indexes) - set(self._indexes)
        self._alphas = [i for i in unchosen if raster.colorinterp[i - 1] == ColorInterp.alpha]
        flags = {flag for index in self._indexes for flag in raster.mask_flag_enums[index - 1]}
        self._has_masks = flags != {MaskFlags.all_valid} and MaskFlags.alpha not in flags
        self.masked = self._has_masks or bool(self._alphas) or dtype.startswith("float")
        self._span: tuple[int, ...] = ()
        self._held: list[np.ndarray] = []

    @property
    def files(self) -> list[Path]:
        return [Path(name) for name in self._raster.files]

    @property
    def conversion(self) -> str | None:
        if self._order == self._stored and self._range() is None:
            return None
        return describe(self._order, self._range())

    def memory(self, size: int) -> int:
        span = min(self.width, size + 2 * self._block_width) * min(self.height, size)
        depth = self._raster.count * np.dtype(self._raster.dtypes[self._indexes[0] - 1]).itemsize
        block = self._block_height * self._block_width * depth
        return 4 * span + 2 * block + 48 * _CHUNK_PIXELS + CACHE_BYTES

    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        return self._hold(x, y, width, height)[0]

    def valid(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        if not self.masked:
            return super().valid(x, y, width, height)
        return self._hold(x, y, width, height)[1]

    def _hold(self, x: int, y: int, width: int, height: int) -> list[np.ndarray]:
        # In a TIFF of strips this span is whole rows, which the next windows then share.
        left = x - x % self._block_width
        right = min(x + width + -(x + width) % self._block_width, self.width)
        if self._span != (span := (left, right, y, y + height)):
            self._span, self._held = (), []
            self._held, self._span = self._read_span(*span), span
        return [layer[:, x - left : x - left + width] for layer in self._held]

    def _read_span(self, left: int, right: int, top: int, bottom: int) -> list[np.ndarray]:
        value_range = self._range()
        pixels = np.empty((bottom - top, right - left, 3), np.uint8)
        valid = np.empty(pixels.shape[:2], bool)
        step = max(_CHUNK_PIXELS // (right - left), 1)
        for start in range(top, bottom, step):
            window = (start, min(start + step, bottom)), (left, right)
            values = self._read(self._raster, window=window)
            rows = slice(start - top, start - top + step)
            # In 8 bits, one band of a true colour often equals the no-data value.
            pixels[rows] = to_bgr(values if self._stretched else values.data, value_range)
            if self.masked:
                valid[rows] = ~np.ma.getmaskarray(values).all(0)
        return [pixels, valid]

    def _read(self, raster: rasterio.DatasetReader, **where: object) -> np.ma.MaskedArray:
        values = raster.read(self._indexes, **where)
        gaps: Any = ~np.isfinite(values) if self.masked else np.ma.nomask
        if self._has_masks:
            gaps |= raster.read_masks(self._indexes, **where) == 0
        for alpha in self._alphas:
            gaps |= raster.read(alpha, **where) == 0
        if self._palette is not None:
            gaps = gaps.repeat(len(self._order), 0) if self.masked else gaps
            values = self._palette[np.subtract(self._order, 1)].take(values[0], 1, mode="clip")
        return np.ma.masked_array(values, gaps)

    def _range(self) -> tuple[float, float] | None:
        if self._value_range is None and self._stretched:
            shape = (min(self.height, SAMPLE_SIDE), min(self.width, SAMPLE_SIDE))
            # Overviews are averaged, and would narrow the range.
            with open_raster(self.path, OVERVIEW_LEVEL="NONE") as raster:
                self._value_range = stretch_range(self._read(raster, out_shape=shape))
        return self._value_range


def _palette(raster: rasterio.DatasetReader) -> np.ndarray | None:
    """The (3, N) red, green and blue of a file whose values are indices of colours."""
    if raster.colorinterp[0] != ColorInterp.palette:
        return None
    return np.array(list(raster.colormap(1).values()), np.uint8).T[:3]


def _default_order(raster: rasterio.DatasetReader) -> tuple[int, ...]:
    if all(colour in raster.colorinterp for colour in _RGB):
        return tuple(raster.colorinterp.index(colour) + 1 for colour in _RGB)
    return (1, 2, 3) if raster.count >= 3 else (1,)
