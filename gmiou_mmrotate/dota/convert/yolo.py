"""YOLO-OBB as Ultralytics has it: `class x1 y1 ... x4 y4`, in fractions of the image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.folders import walk
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.dota.labels import MAX_LABEL_LINES, Labels
from gmiou_mmrotate.errors import GmiouError

NAME_FILES = ("classes.txt", "obj.names")
# Ultralytics skips a whole image if one corner lies further outside it than this.
_OVERHANG = 0.01


def _numbered_lines(path: Path) -> list[tuple[int, str]]:
    return [
        (number, line.strip())
        for number, line in enumerate(text.read_lines(path, MAX_LABEL_LINES), 1)
        if line.strip() and not line.lstrip().startswith("#")
    ]


def read_yolo(path: Path, classes: Sequence[str], width: int, height: int) -> Labels:
    rows = []
    for number, line in _numbered_lines(path):
        try:
            rows.append(_parse_row(line.split(), len(classes)))
        except ValueError as cause:
            raise text.line_error(path, number, cause) from None
    polygons = np.array([row[1:] for row in rows]).reshape(-1, 4, 2) * (width, height)
    names = [classes[int(row[0])] for row in rows]
    return Labels(polygons.round(4), names, np.zeros(len(rows), int))


def _parse_row(fields: Sequence[str], class_count: int) -> list[float]:
    if len(fields) != 9:
        hint = ": this is an upright box, not an oriented one" if len(fields) == 5 else ""
        raise ValueError(f"found {len(fields)} field(s), expected class x1 y1 ... x4 y4{hint}")
    row = text.parse_numbers(fields)
    if not (row[0].is_integer() and 0 <= row[0] < class_count):
        raise ValueError(f"class {fields[0]} has no name: the names are for 0 to {class_count - 1}")
    if not all(-1 < value < 2 for value in row[1:]):
        raise ValueError("corners must be fractions of the image's width and height, not pixels")
    return row


def format_yolo(labels: Labels, classes: Sequence[str], width: int, height: int) -> tuple[str, int]:
    """A label file's text, and how many objects had a corner moved onto the image's edge."""
    corners = (labels.polygons / (width, height)).reshape(-1, 8)
    overhanging = np.abs(corners - 0.5) > 0.5 + _OVERHANG
    corners = np.where(overhanging, corners.clip(0, 1), corners)
    index = {name.casefold(): number for number, name in enumerate(classes)}
    rows = zip(labels.names, corners.tolist(), strict=True)
    lines = [f"%d {text.CORNERS_FORMAT}\n" % (index[name.casefold()], *row) for name, row in rows]
    return "".join(lines), int(overhanging.any(1).sum())


def label_path(image: Path, root: Path) -> Path:
    """The last `images` in the path becomes `labels`. With none, the label is beside the image."""
    base = root if image.is_relative_to(root) else Path(image.anchor)
    parts = list(image.relative_to(base).parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return base.joinpath(*parts).with_suffix(".txt")


def read_name_file(path: Path) -> list[str]:
    return [line for _, line in _numbered_lines(path)]


def read_config(path: Path) -> dict[str, Any]:
    """A data set's YAML, with every value as text, so that a class may be called `no` or `1`."""
    try:
        with path.open("rb") as file:
            config = yaml.load(file, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise GmiouError(f"{path}: {' '.join(str(error).split())}") from None
    return config if isinstance(config, dict) else {}


def config_names(config: dict[str, Any], path: Path) -> list[str]:
    names = config["names"]
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise GmiouError(f"{path}: names must be a list, or be numbered from 0 with no gap")
    return names


def config_subsets(config: dict[str, Any], path: Path) -> dict[str, list[Path]]:
    """The images of each subset that the YAML names, as folders or as text files of paths."""
    # `path` is often the author's own, and Roboflow starts each entry with a stray "../".
    roots = [path.parent / str(config.get("path", "")), path.parent]
    subsets: dict[str, list[Path]] = {}
    for subset in ("train", "val", "test"):
        value = config.get(subset)
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            options = [root / e for e in (entry.removeprefix("../"), entry) for root in roots]
            if found := next((option for option in options if option.exists()), None):
                subsets.setdefault(subset, []).extend(_images_at(found))
            elif subset != "test":  # Exports name a test folder even when they have none.
                raise GmiouError(f"{path}: cannot find {entry}: correct `path` or `{subset}`")
    return subsets


def _images_at(entry: Path) -> list[Path]:
    if entry.is_dir():
        return list(filter(is_image, walk(entry)))
    return [entry.parent / line for _, line in _numbered_lines(entry)]


def format_config(classes: Sequence[str], subsets: Sequence[str]) -> str:
    entries = {subset: f"images/{subset}" for subset in subsets if subset}
    config = {**entries, "names": dict(enumerate(classes))}
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
