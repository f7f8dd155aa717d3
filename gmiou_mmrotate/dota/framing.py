"""How a scene's pixels reach the network.

`gmiou split` notes it in `split.json`, a checkpoint and an ONNX file keep it, and testing and
prediction follow it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.manifest import MANIFEST, read_manifest
from gmiou_mmrotate.dota.tiles import PADDING, is_tile
from gmiou_mmrotate.errors import GmiouError

MAX_SHRINK = 2
GAP = 150


@dataclass(frozen=True)
class Framing:
    """The size, scale, overlap and colours of the network's inputs.

    Args:
        input_size: The side of the square that the network sees.
        tile_size: The side, in the scene's pixels, that is scaled to `input_size`: a tile's or,
            for unsplit images, the longest one's.
        tiled: Whether the scale is fixed, so that a small scene is padded and not enlarged.
        gap: By how many of the scene's pixels tiles overlap, if that is known.
        bands: The bands and the range of values that were chosen.
        padding: The BGR colour of a tile beyond its scene's edge.
    """

    input_size: int
    tile_size: int
    tiled: bool = True
    gap: int | None = None
    bands: Bands = AUTOMATIC
    padding: tuple[int, ...] = PADDING

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Framing":
        """The inverse of `dataclasses.asdict`, also after JSON has turned tuples into lists."""
        bands = {key: value and tuple(value) for key, value in stored.get("bands", {}).items()}
        padding = tuple(stored.get("padding") or PADDING)
        return cls(**{**stored, "bands": Bands(**bands), "padding": padding})

    @classmethod
    def of_folder(cls, root: str | Path, input_size: int) -> "Framing":
        """What training on this folder at `input_size` gives."""
        folder = open_folder(root)
        if not folder.tile_sizes:
            longest = max(max(image_shape(path)) for path in folder.images.values())
            return cls(input_size, longest, tiled=False)
        tile_size = nearest(folder.tile_sizes, input_size)
        noted = split_settings(root, tile_size)
        return cls.from_dict({"input_size": input_size, "tile_size": tile_size, **noted})

    @property
    def overlap(self) -> int:
        """`gap`, or the usual one where that is not known."""
        return min(GAP, self.tile_size // 2) if self.gap is None else self.gap

    def fill_bands(self, chosen: Bands = AUTOMATIC) -> Bands:
        """`chosen`, with the training's bands and range where it leaves them open."""
        return Bands(chosen.order or self.bands.order, chosen.value_range or self.bands.value_range)

    @property
    def converts_8_bit_colour(self) -> bool:
        """False if `bands` suits only deeper files. An 8-bit picture is then converted already."""
        low, high = self.bands.value_range or (0, 255)
        return max(self.bands.order or (1,)) <= 3 and low >= 0 and 1 < high <= 255

    def bands_for(self, path: Path, chosen: Bands = AUTOMATIC) -> Bands:
        """How to read an image, so that it is converted as in training and only once."""
        split = is_tile(path.stem) and (path.absolute().parent.parent / MANIFEST).is_file()
        if split or self.bands == AUTOMATIC:
            return chosen
        if not self.converts_8_bit_colour:
            with open_scene(path) as scene:
                if scene.conversion is None:
                    return chosen
        return self.fill_bands(chosen)


def split_settings(root: str | Path, tile_size: int) -> dict[str, Any]:
    """The fields of a `Framing` that a folder's `split.json` has, as plain data."""
    if not (manifest := read_manifest(Path(root))):
        return {}
    gaps = dict(manifest.settings["sizes_and_gaps"])
    return {"gap": gaps.get(tile_size), **{k: manifest.settings[k] for k in ("bands", "padding")}}


def require_same_bands(root: str | Path, trained: Framing) -> None:
    """Refuse tiles that were cut without the bands or the range that the training's were given."""
    if not (manifest := read_manifest(Path(root))):
        return
    used = Framing.from_dict({**vars(trained), "bands": manifest.settings["bands"]}).bands
    if trained.fill_bands(used) != used and (manifest.conversions or trained.converts_8_bit_colour):
        given = {"--bands": trained.bands.order, "--range": trained.bands.value_range}
        flags = (" ".join([flag, *map("{:g}".format, v)]) for flag, v in given.items() if v)
        raise GmiouError(
            f"{root} was not split as the training tiles were: split it with {' '.join(flags)}"
        )


def refuse_to_shrink(source: str | Path, side: int, size: int, tiled: bool) -> None:
    """An image squeezed into a much smaller input would lose its small objects without a word."""
    if side > MAX_SHRINK * size:
        found = f"has tiles of {side} px, which" if tiled else f"is {side} px long and"
        raise GmiouError(
            f"{source} {found} would be shrunk to {size}: cut the images into tiles with "
            f"gmiou split --size {size}, or pass a larger --size"
        )


def nearest(sizes: Collection[int], wanted: int) -> int:
    return min(sorted(sizes), key=lambda size: abs(size - wanted))


def image_shape(path: Path) -> tuple[int, int]:
    """Height and width, without decoding."""
    with open_scene(path) as scene:
        return scene.height, scene.width


def fit_square(image: np.ndarray, size: int, side: float | None = None) -> tuple[np.ndarray, float]:
    """Scale `side` px, by default the long side, to `size`, and pad to a square of at least that.

    Also returns the scale factor.
    """
    scale = size / (side or max(image.shape[:2]))
    return _pad(rescale(image, scale), size), scale


def rescale(image: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return image
    # Padded first where the short side would otherwise round to nothing.
    image = _pad(image, int(1 / scale) + 1)
    # Below a half, linear interpolation would pass over some pixels.
    method = cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=method)


def _pad(image: np.ndarray, least: int) -> np.ndarray:
    below, right = (max(least - side, 0) for side in image.shape[:2])
    if not below and not right:
        return image
    return cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=PADDING)
