"""The image reader that splitting, training and prediction share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL.ImageFile import ImageFile
from PIL.ImageOps import exif_transpose
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from gmiou_mmrotate.dota.bands import AUTOMATIC, SAMPLE_SIDE, Bands, describe, stretch_range, to_bgr
from gmiou_mmrotate.dota.images.headers import Header, check_size, read_header, unreadable
from gmiou_mmrotate.dota.images.scene import Scene
from gmiou_mmrotate.dota.images.streamed import StreamedScene
from gmiou_mmrotate.errors import GmiouError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def find_images(folder: Path | str) -> dict[str, Path]:
    """A folder's images by stem, sorted. Hidden files are skipped."""
    found: dict[str, Path] = {}
    for path in sorted(filter(is_image, Path(folder).iterdir()), key=lambda path: path.name):
        if found.setdefault(path.stem, path) is not path:
            raise GmiouError(f"{found[path.stem]} and {path.name} share a name: remove one")
    return found


@contextmanager
def open_scene(path: Path | str, bands: Bands = AUTOMATIC) -> Iterator[Scene]:
    """Open an image of any size to read tiles from it, fastest in the order of `windows`."""
    path = Path(path)
    header = read_header(path)
    if header and header.streamed and bands == AUTOMATIC:
        with path.open("rb") as file:
            yield StreamedScene(path, header, file)
        return
    if header and not (header.tiff_alpha and bands.order):
        yield _DecodedScene(path, header, bands)
        return
    try:
        from gmiou_mmrotate.dota.images.rasters import RasterScene, open_raster
    except ModuleNotFoundError as error:
        raise GmiouError(
            f"{path}: a TIFF that is large, not 8-bit, multi-band or damaged needs rasterio: "
            'run pip install ".[geo]" in the checkout'
        ) from error
    with open_raster(path) as raster:
        yield RasterScene(path, raster, bands)


def read_image(path: Path | str, bands: Bands = AUTOMATIC) -> np.ndarray:
    """A whole image as uint8 BGR, (H, W, 3)."""
    with open_scene(path, bands) as scene:
        check_size(scene.path, scene.width, scene.height, whole=True)
        return scene.region(0, 0, scene.width, scene.height)


class _DecodedScene(Scene):
    """A scene that is decoded whole."""

    def __init__(self, path: Path, header: Header, bands: Bands) -> None:
        self.path, self.width, self.height = path, header.width, header.height
        self._header = header
        self._value_range = bands.value_range
        # Not a cached_property: before Python 3.12 its lock would let one scene decode at a time.
        self._pixels: np.ndarray | None = None
        self._as_stored = bands == AUTOMATIC and not header.deep
        stored = (1,) if header.grey else (1, 2, 3)
        self._order = bands.choose(len(stored), stored, path)

    @property
    def conversion(self) -> str | None:
        if self._as_stored and not self._header.tiff_alpha:
            return None
        return describe(self._order, self._range())

    def memory(self, size: int) -> int:
        # The decoder's own image and our copies of it exist together for a moment.
        per_pixel = 12 if self._header.deep or self._header.tiff else 6
        return self.path.stat().st_size + per_pixel * self.width * self.height

    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        pixels = self._decoded()[y : y + height, x : x + width]
        return pixels if self._as_stored else to_bgr(self._select(pixels), self._range())

    def _select(self, pixels: np.ndarray) -> np.ndarray:
        return np.stack([pixels[..., 3 - band] for band in self._order])

    def _range(self) -> tuple[float, float] | None:
        if self._value_range is None and self._header.deep:
            rows, columns = (-(-side // SAMPLE_SIDE) for side in (self.height, self.width))
            self._value_range = stretch_range(self._select(self._decoded()[::rows, ::columns]))
        return self._value_range

    def _decoded(self) -> np.ndarray:
        if self._pixels is None:
            pixels = _decode(self.path, self._header)
            if pixels is None or pixels.shape[:2] != (self.height, self.width):
                raise unreadable(self.path)
            self._pixels = pixels
        return self._pixels


def _decode(path: Path, header: Header) -> np.ndarray | None:
    if header.tiff:
        # OpenCV would pass over damaged strips, and multiply the colours by a fourth band.
        return _decode_with_pillow(TiffImageFile, path)
    data = path.read_bytes()
    if data.startswith(b"RIFF"):
        # OpenCV 4.12 ignores a WebP's EXIF rotation.
        return _decode_with_pillow(WebPImageFile, path)
    # Most versions of OpenCV make up the rest of a JPEG that lacks its end marker.
    if header.jpeg_scan and data.rfind(b"\xff\xd9") < header.jpeg_scan:
        return None
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)


def _decode_with_pillow(reader: type[ImageFile], path: Path) -> np.ndarray | None:
    try:
        with reader(path) as image:
            exif_transpose(image, in_place=True)
            rgb = image if image.mode == "RGB" else image.convert("RGB")
            return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)
    except (OSError, ValueError, EOFError):
        return None
