"""A part of a scene at any scale, read from the scene's own file or from its tiles."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gmiou_mmrotate.dota.bands import Bands
from gmiou_mmrotate.dota.images.reader import open_scene
from gmiou_mmrotate.dota.tiles import TileName

_BLOCK = 2048  # px: the side of what is read at a time


class Piece(NamedTuple):
    """An image file, and where it lies on its scene."""

    path: Path
    bands: Bands
    place: TileName


class Mosaic:
    """`size` is the width and height of the scene, as far as its pieces reach."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        # Where pieces overlap, the sharpest is pasted last.
        self._pieces = sorted(pieces, key=lambda piece: piece.place.scale)
        self._sizes = []
        for piece in self._pieces:
            with open_scene(piece.path, piece.bands) as image:
                self._sizes.append(np.array([image.width, image.height]))
        ends = [
            np.add(size, (place.x, place.y)) / place.scale
            for size, (_, _, place) in zip(self._sizes, self._pieces, strict=True)
        ]
        self.size: np.ndarray = np.max(ends, axis=0)

    def read(self, origin: np.ndarray, extent: np.ndarray, zoom: float) -> np.ndarray:
        """The rectangle of `extent` (width, height) at `origin` (x, y), scaled by `zoom`."""
        width, height = np.rint(extent * zoom).astype(int).clip(1)
        picture = np.zeros((height, width, 3), np.uint8)
        for size, (path, bands, place) in zip(self._sizes, self._pieces, strict=True):
            start = origin * place.scale - (place.x, place.y)  # in the piece's own pixels
            ends = np.rint([start, start + extent * place.scale]).astype(int).clip(0, size)
            (left, top), (right, bottom) = ends.tolist()
            if left == right or top == bottom:
                continue
            with open_scene(path, bands) as image:
                for y, x in product(range(top, bottom, _BLOCK), range(left, right, _BLOCK)):
                    pixels = image.region(x, y, min(_BLOCK, right - x), min(_BLOCK, bottom - y))
                    paste(pixels, x - start[0], y - start[1], zoom / place.scale, picture)
        return picture


def paste(pixels: np.ndarray, x: float, y: float, zoom: float, picture: np.ndarray) -> None:
    """Put the pixels that begin at (x, y) into a picture that is scaled by `zoom`."""
    top, bottom = (max(round(end * zoom), 0) for end in (y, y + pixels.shape[0]))
    left, right = (max(round(end * zoom), 0) for end in (x, x + pixels.shape[1]))
    if (area := picture[top:bottom, left:right]).size:
        area[:] = cv2.resize(pixels, area.shape[1::-1], interpolation=cv2.INTER_AREA)
