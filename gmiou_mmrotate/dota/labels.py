"""DOTA label files: `x1 y1 x2 y2 x3 y3 x4 y4 class [difficulty]`, one object a line."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.geometry.polygons import areas, untangle
from gmiou_mmrotate.dota.names import by_stem
from gmiou_mmrotate.errors import GmiouError, UnknownFormatError

DOTA_CLASSES = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
)
DOTA_V15_CLASSES = (*DOTA_CLASSES, "container-crane")
DOTA_V2_CLASSES = (*DOTA_V15_CLASSES, "airport", "helipad")

MAX_LABEL_LINES = 1_000_000

_LEAST_AREA = 1e-6  # Collinear corners with fractions leave a rounding error, not 0.
_LEAST_SLANT = 0.01  # in pixels, from one end of a side to the other
# A comment, or `key:value` with too few words to be an object in some other format.
_HEADER = re.compile(r"\s*(#|[A-Za-z][A-Za-z _-]*:(?!(\s*\S+\s){7}\s*\S))")
_ROW = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficulty]"


@dataclass(frozen=True)
class Labels:
    """The objects of one image."""

    polygons: np.ndarray  # (N, 4, 2) float64
    names: list[str]
    difficulty: np.ndarray  # (N,): 0, 1, or 2 for an object truncated by a tile
    dropped: int = 0  # Rows left out because they enclose no area.


def make_labels(corners: ArrayLike, names: Sequence[str], difficulty: ArrayLike) -> Labels:
    """Labels from a file's rows, with crossed sides put right and without boxes of no area."""
    polygons = untangle(np.array(corners, dtype=float).reshape(-1, 4, 2))
    kept = np.flatnonzero(areas(polygons) > _LEAST_AREA)
    return Labels(
        polygons[kept],
        names=[names[index] for index in kept.tolist()],
        difficulty=np.array(difficulty, dtype=np.int64)[kept],
        dropped=len(polygons) - len(kept),
    )


def all_upright(labels: Iterable[Labels]) -> bool:
    """Whether there are boxes and none is turned. It stops at the first image that has one."""
    found = False
    for image in labels:
        sides = image.polygons - np.roll(image.polygons, 1, axis=1)
        if (np.abs(sides).min(2) > _LEAST_SLANT).any():
            return False
        found |= bool(image.names)
    return found


def order_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, whatever its letter case: DOTA's in DOTA's order, then the others sorted."""
    spellings = {name.casefold(): name for name in sorted(set(names))}
    dota = [name for name in DOTA_V2_CLASSES if spellings.pop(name, None)]
    return (*dota, *(spellings[key] for key in sorted(spellings)))


def classes_of(labels: Iterable[Labels]) -> tuple[str, ...]:
    return order_classes(name for image in labels for name in image.names)


def _respell(labels: Labels, classes: Sequence[str]) -> Labels:
    spellings = {name.casefold(): name for name in classes}
    return replace(labels, names=[spellings[name.casefold()] for name in labels.names])


def _is_yolo(fields: Sequence[str]) -> bool:
    """A class index, then fractions of the image, which may stray a little outside it."""
    return (
        len(fields) in (5, 6, 9, 10)
        and fields[0].isdigit()
        and all(text.is_number(field) and -1 < float(field) < 2 for field in fields[1:])
    )


def _parse_row(fields: Sequence[str]) -> tuple[list[float], str, int]:
    if _is_yolo(fields):
        raise UnknownFormatError("this is a YOLO row; run gmiou convert on the data set first")
    if len(fields) not in (9, 10):
        hint = ", with no space in the class" if len(fields) > 10 else ", separated by spaces"
        raise UnknownFormatError(f"found {len(fields)} field(s), expected {_ROW}{hint}")
    corners, name = text.parse_numbers(fields[:8]), fields[8]
    if len(fields) == 9:
        # Nine numbers could as well begin with the class, or lack it.
        if text.is_number(name):
            raise UnknownFormatError(f"nine numbers and no class name, expected {_ROW}")
        return corners, name, 0
    if not text.is_number(fields[9]) or float(fields[9]) not in (0, 1, 2):
        raise ValueError(
            f"the difficulty {fields[9][:40]!r} is not 0, 1 or 2 (a class name has no spaces)"
        )
    return corners, name, int(float(fields[9]))


def _check_class(name: str, classes: Sequence[str] | None) -> None:
    text.check_file_name(name, "class")
    if classes is not None and name.casefold() not in map(str.casefold, classes):
        raise ValueError(f"unknown class {name!r}; the known ones are {', '.join(classes)}")


def read_labels(path: Path | str, classes: Sequence[str] | None = None) -> Labels:
    """With `classes`, names come back spelled as they are there, and any other is an error."""
    path = Path(path)
    rows: list[tuple[list[float], str, int]] = []
    checked = set()
    for line_number, line in enumerate(text.read_lines(path, MAX_LABEL_LINES), 1):
        if not (fields := line.split()) or _HEADER.match(line):
            continue
        try:
            rows.append(_parse_row(fields))
            if fields[8] not in checked:
                _check_class(fields[8], classes)
                checked.add(fields[8])
        except (ValueError, GmiouError) as cause:
            raise text.line_error(path, line_number, cause) from None
    labels = make_labels([r[0] for r in rows], [r[1] for r in rows], [r[2] for r in rows])
    return _respell(labels, order_classes(checked) if classes is None else classes)


def find_labels(folder: Path | str) -> dict[str, Path]:
    """The label files of a folder by the name of their image, sorted."""
    paths = sorted(Path(folder).iterdir())
    return by_stem(p for p in paths if p.suffix.lower() == ".txt" and not p.name.startswith("."))


def read_label_folder(
    folder: Path | str, classes: Sequence[str] | None = None
) -> dict[str, Labels]:
    """Every label file of a folder by the name of its image, with one spelling for each class."""
    if not (paths := find_labels(folder)):
        raise GmiouError(f"{folder} has no label files: name the folder with a .txt for each image")
    labels = {stem: read_labels(path, classes) for stem, path in paths.items()}
    if classes is not None:
        return labels
    classes = classes_of(labels.values())
    return {stem: _respell(image, classes) for stem, image in labels.items()}


def format_labels(labels: Labels) -> str:
    for name in set(labels.names):
        if text.check_file_name(name, "class").split() != [name]:
            raise GmiouError(f"the class {name!r} has a space in it: use a hyphen")
    rows = zip(
        labels.polygons.reshape(-1, 8).tolist(), labels.names, labels.difficulty, strict=True
    )
    row_format = f"{text.CORNERS_FORMAT} %s %d\n"
    return "".join(row_format % (*corners, name, level) for corners, name, level in rows)
