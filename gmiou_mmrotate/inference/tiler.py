"""From images of any size to a stream of network inputs, cut and scaled as in training."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.framing import Framing, fit_square
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.images.mosaic import paste
from gmiou_mmrotate.dota.images.scene import Scene
from gmiou_mmrotate.dota.tiles import Window, tile_name, window_shapes, windows
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.parallel import map_ahead

ImageSource = str | Path | np.ndarray

PREVIEW_SIDE = 4096
# Tiles are named after this and not after their file, whose own name may look like a tile's.
_SCENE = "scene"
_MOST_PIXELS_DECODED_AHEAD = 6000**2


@dataclass
class Prediction:
    """What became of one image. If it could not be read, `error` says why.

    Args:
        name: The file's stem, or "image" for an array.
        empty_tiles: How many of the `tiles` were skipped, as the file has no data there.
        preview: The image as the network saw its colours, at most `PREVIEW_SIDE` px long.
        conversion: The choice of bands and the scaling, unless the pixels were taken as stored.
    """

    name: str
    detections: Detections
    width: int = 0
    height: int = 0
    tiles: int = 0
    preview: np.ndarray | None = None
    conversion: str | None = None
    error: GmiouError | None = None
    empty_tiles: int = 0


class Tile(NamedTuple):
    """`pixels` is uint8 BGR at the network's input size, to which it was scaled by `scale`."""

    of: Prediction
    name: str
    pixels: np.ndarray
    scale: float
    valid: np.ndarray | None = None  # False for each pixel, before scaling, that has no data


class _HeldScene(Scene):
    """A scene in memory."""

    def __init__(
        self, pixels: np.ndarray, conversion: str | None = None, valid: np.ndarray | None = None
    ) -> None:
        self.height, self.width = pixels.shape[:2]
        self._pixels, self._conversion = pixels, conversion
        self._valid, self.masked = valid, valid is not None

    @property
    def conversion(self) -> str | None:
        return self._conversion

    def memory(self, size: int) -> int:
        return self._pixels.nbytes

    def region(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        pixels = self._pixels[y : y + height, x : x + width]
        return pixels[..., :3] if pixels.shape[2] > 1 else pixels.repeat(3, axis=2)

    def valid(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        if self._valid is None:
            return super().valid(x, y, width, height)
        return self._valid[y : y + height, x : x + width]


def _from_array(image: np.ndarray) -> Scene:
    pixels = image[..., None] if image.ndim == 2 else image
    if image.dtype != np.uint8 or not image.size or pixels.shape[2:] not in ((1,), (3,), (4,)):
        raise ValueError(
            "an array must be uint8 grey (H, W), BGR (H, W, 3) or BGRA (H, W, 4), "
            f"not {image.dtype} {image.shape}"
        )
    return _HeldScene(pixels)


class Tiler:
    """Cuts images by the rule of `gmiou split`, for a model of these classes and this framing.

    `gap` and `bands` take the place of the framing's.
    """

    def __init__(
        self,
        classes: Sequence[str],
        framing: Framing,
        gap: int | None = None,
        rates: Sequence[float] = (1.0,),
        bands: Bands = AUTOMATIC,
    ) -> None:
        self._classes, self._framing = list(classes), framing
        self._rates, self._bands = tuple(rates), bands
        self.gap = framing.overlap if gap is None else gap
        window_shapes(framing.tile_size, self.gap, self._rates)

    def stream(
        self, sources: Iterable[ImageSource], previews: bool, threads: int
    ) -> Generator[Tile | Prediction, None, None]:
        """Each image's tiles, and then its `Prediction`, which still lacks the detections."""
        for source, opening in map_ahead(self._prepare, enumerate(sources), threads):
            name = "image" if isinstance(source, np.ndarray) else Path(source).stem
            prediction = Prediction(name, Detections.empty(self._classes))
            try:
                with opening as scene:
                    yield from self._tiles(scene, prediction, previews)
            except GmiouError as error:
                prediction.error = error
            except OSError as error:
                prediction.error = GmiouError(f"{source}: {error.strerror}")
            yield prediction

    def _prepare(
        self, item: tuple[int, ImageSource]
    ) -> tuple[ImageSource, AbstractContextManager[Scene]]:
        """Decode an image now, unless it is large or faulty: those are opened in their turn.

        So is the first, since the network can start on its top rows before the rest is read.
        """
        index, source = item
        if isinstance(source, np.ndarray):
            return source, nullcontext(_from_array(source))
        with suppress(GmiouError, OSError), self._open(Path(source)) as scene:
            if index and scene.width * scene.height <= _MOST_PIXELS_DECODED_AHEAD:
                area = 0, 0, scene.width, scene.height
                valid = scene.valid(*area) if scene.masked else None
                return source, nullcontext(_HeldScene(scene.region(*area), scene.conversion, valid))
        return source, self._open(Path(source))

    @contextmanager
    def _open(self, path: Path) -> Iterator[Scene]:
        with open_scene(path, self._framing.bands_for(path, self._bands)) as scene:
            yield scene

    def _tiles(self, scene: Scene, prediction: Prediction, previews: bool) -> Iterator[Tile]:
        trained, width, height = self._framing, scene.width, scene.height
        whole = (
            not trained.tiled and self._rates == (1,) and max(width, height) <= trained.tile_size
        )
        if whole:
            cuts = [Window(0, 0, max(width, height))]
        else:
            cuts = windows(width, height, trained.tile_size, self.gap, self._rates)
        prediction.width, prediction.height, prediction.tiles = width, height, len(cuts)
        prediction.conversion = scene.conversion
        shrink = min(PREVIEW_SIDE / max(width, height), 1)
        if previews:
            shape = [max(round(side * shrink), 1) for side in (height, width)]
            prediction.preview = np.zeros((*shape, 3), np.uint8)
        for window in cuts:
            pixels = scene.read(window, None if whole else trained.padding)
            if prediction.preview is not None:
                inside = pixels[: height - window.y, : width - window.x]
                paste(inside, window.x, window.y, shrink, prediction.preview)
            name = _SCENE if whole else tile_name(_SCENE, window)
            if scene.has_data(window):
                valid = scene.valid(*scene.clip(window)).copy() if scene.masked else None
                yield Tile(prediction, name, *fit_square(pixels, trained.input_size), valid)
            else:
                prediction.empty_tiles += 1
