"""Reading one part of an image after another, by its path."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.images.finding import PHOTO_SUFFIXES
from gmiou_mmrotate.dota.images.reader import open_scene, read_image


@lru_cache(maxsize=1)
def _latest_photo(path: Path, bands: Bands, modified: int) -> np.ndarray:
    return read_image(path, bands)


def read_region(path: Path, bands: Bands, x: int, y: int, width: int, height: int) -> np.ndarray:
    """A rectangle inside an image. A photograph decodes only whole, so the latest one is kept."""
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return _latest_photo(path, bands, path.stat().st_mtime_ns)[y : y + height, x : x + width]
    with open_scene(path, bands) as scene:
        return scene.region(x, y, width, height)


def read_item(item: Mapping[str, Any]) -> np.ndarray:
    """The pixels of a dataset's item: an image, or a `region` of the one at `scene_path`."""
    bands = item.get("bands", AUTOMATIC)
    if "region" not in item:
        return read_image(item["img_path"], bands)
    return read_region(Path(item["scene_path"]), bands, *item["region"]).copy()
