"""Slips in other detectors' output, which are put right or refused."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.tiles import TileName, parse_tile_name
from gmiou_mmrotate.errors import GmiouError

_IMAGE_SUFFIX = re.compile(r"(?<=.)\.(png|jpe?g|bmp|webp|tiff?|jp2|vrt)$", re.IGNORECASE)
_LARGEST_FRACTION = 2  # A box may stray a little outside its image.


def _stem(name: str, scenes: Container[str]) -> str:
    return name if name in scenes else _IMAGE_SUFFIX.sub("", name)


def place_image(name: str, scenes: Container[str] = ()) -> TileName:
    """Where an image lies on its scene. A tile's name may end in its file's suffix."""
    stem = _stem(name, scenes)
    if stem in scenes:
        return TileName(stem)
    tile = parse_tile_name(stem)
    return TileName(name) if tile.scene == stem else tile


def has_tiles(detections: Detections, scenes: Container[str] = ()) -> bool:
    return any(
        place_image(name, scenes).scene not in (name, _stem(name, scenes))
        for name in detections.images
    )


def drop_suffixes(detections: Detections, scenes: Container[str] = ()) -> Detections:
    """Name each image as its label file is named: `P0006` for `P0006.png`."""
    stems = [_stem(name, scenes) for name in detections.images]
    _refuse_clashes(detections.images, stems, "image")
    return replace(detections, images=stems)


def _letters(name: str) -> str:
    return re.sub(r"[ _-]", "", name.casefold())


def spell_classes(detections: Detections, known: Iterable[str]) -> Detections:
    """Spell the classes as `known` does, where only letter case, hyphens or the like differ."""
    exact = {name.casefold(): name for name in known}
    alike = {_letters(name): name for name in exact.values()}
    names = [
        exact.get(name.casefold(), alike.get(_letters(name), name)) for name in detections.classes
    ]
    _refuse_clashes(detections.classes, names, "class")
    return replace(detections, classes=names)


def _refuse_clashes(old: Sequence[str], new: Sequence[str], what: str) -> None:
    firsts: dict[str, str] = {}
    for before, after in zip(old, new, strict=True):
        if (first := firsts.setdefault(after, before)) != before:
            raise GmiouError(f"{first!r} and {before!r} both name the {what} {after!r}: keep one")


def refuse_fractions(detections: Detections) -> None:
    """Boxes in fractions of the image, as YOLO has them, would match nothing without a word."""
    corners, count = detections.polygons.reshape(-1, 8), len(detections.classes)
    small = np.flatnonzero(np.abs(corners[:, 0]) < _LARGEST_FRACTION)
    small = small[(np.abs(corners[small]) < _LARGEST_FRACTION).all(1)]
    totals, smalls, fractional = (
        np.bincount(detections.class_ids[rows], minlength=count)
        for rows in (slice(None), small, small[(corners[small] % 1 != 0).any(1)])
    )
    if names := [
        detections.classes[i] for i in np.flatnonzero((smalls == totals) & (fractional > 0))
    ]:
        raise GmiouError(
            f"the detections of {text.some_of(names)} are in fractions of the image, not in "
            "pixels: multiply each x by the image's width, and each y by its height"
        )
