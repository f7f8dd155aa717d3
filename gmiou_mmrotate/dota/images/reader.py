"""Opening an image by its suffix: OpenCV decodes photographs, and rasterio all others."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.images.exif import UPRIGHT, TurnedScene
from gmiou_mmrotate.dota.images.finding import PHOTO_SUFFIXES
from gmiou_mmrotate.dota.images.photos import PhotoScene
from gmiou_mmrotate.dota.images.scene import Scene, check_size


@contextmanager
def open_scene(path: Path | str, bands: Bands = AUTOMATIC) -> Iterator[Scene]:
    """Open an image of any size to read tiles from it, fastest in the order of `windows`."""
    path = Path(path)
    with ExitStack() as stack:
        if path.suffix.lower() in PHOTO_SUFFIXES:
            scene: Scene = PhotoScene(path, bands)
        else:
            from gmiou_mmrotate.dota.images.gdal import open_raster
            from gmiou_mmrotate.dota.images.rasters import RasterScene

            scene = RasterScene(path, stack.enter_context(open_raster(path)), bands)
        if scene.orientation != UPRIGHT:
            from gmiou_mmrotate.dota.images.gdal import is_map

            # A transform places the pixels as they are stored, whatever EXIF says.
            scene = scene if is_map(path) else TurnedScene(scene)
        yield scene


def read_image(path: Path | str, bands: Bands = AUTOMATIC) -> np.ndarray:
    """A whole image as uint8 BGR, (H, W, 3)."""
    with open_scene(path, bands) as scene:
        check_size(scene.path, scene.width, scene.height, whole=True)
        return scene.region(0, 0, scene.width, scene.height)
