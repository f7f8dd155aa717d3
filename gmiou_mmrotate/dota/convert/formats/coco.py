"""COCO: one JSON file for a subset, with its images, their objects' outlines and the classes."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gmiou_mmrotate.dota.convert.finding import ImageIndex, left_out, subset_files, subset_in
from gmiou_mmrotate.dota.convert.label_set import (
    LabelSet,
    Options,
    Sample,
    check_drawn_on,
    class_name,
    difficulty_of,
    reading,
)
from gmiou_mmrotate.dota.convert.shapes import ANGLE, as_numbers, smallest_rectangle, turned_box
from gmiou_mmrotate.dota.folders import IMAGES, subset_of, walk
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.dota.json_files import json_files, mentions, read_json
from gmiou_mmrotate.dota.labels import Labels, make_labels
from gmiou_mmrotate.errors import GmiouError, UnknownFormatError

_LISTS = ("images", "annotations", "categories")


def recognises(source: Path, files: Sequence[Path]) -> bool:
    return any(mentions(path, *_LISTS) for path in json_files(files))


def find(source: Path, files: Sequence[Path], options: Options) -> LabelSet:
    home = (source if source.is_dir() else source.parent).resolve()
    root, images = _images_near(home)
    index = cache(
        lambda suffix: ImageIndex((p for p in images if p.suffix.lower() == suffix), root)
    )
    changes = Counter[str]()
    groups: dict[str, dict[Path, Path]] = defaultdict(dict)  # each subset's images, and their files
    entries: dict[tuple[Path, Path], tuple[list[object], Labels]] = {}
    for path in (path for path in json_files(files) if mentions(path, *_LISTS)):
        folder = home / path.relative_to(source).parent
        named = next(filter(None, map(subset_of, re.split(r"[\W_]", path.stem))), "")
        for name, size, labels in _read(path, changes):
            parts = [part for part in re.split(r"[/\\]", name) if part != ".."]
            places = (folder.joinpath(subset, *parts) for subset in (named, ""))
            found = (index(p.suffix.lower()).find(p) for p in places if p != root)
            if not (image := next(filter(None, found), None)):
                raise GmiouError(f"{path}: there is no image {name[:80]!r} in {root}")
            group = groups[named or subset_in(folder / path.name, root) or subset_in(image, root)]
            if image in group:
                raise GmiouError(f"{group[image]} and {path} both list {image}: keep one of them")
            group[image], entries[path, image] = path, (size, labels)
    if not entries:
        raise GmiouError(f"{source}: its COCO files list no images")

    def read(path: Path, sample: Sample) -> Labels:
        size, labels = entries[path, sample.image]
        with reading(path):
            check_drawn_on(size, sample)
        return labels

    subsets = {name: subset_files(group, group) for name, group in sorted(groups.items())}
    listed = {image for _, image in entries}
    notes = left_out([p for p in images if p not in listed], "image(s) that no COCO file lists")
    return LabelSet(subsets, read, notes=notes, changes=changes)


def _images_near(folder: Path) -> tuple[Path, list[Path]]:
    """Those below `folder`. If it has labels alone, those beside it, and the folder of both."""
    if images := list(filter(is_image, walk(folder))):
        return folder, images
    for path in sorted(folder.parent.iterdir()):
        holds_images = path.name.lower() == IMAGES or subset_of(path.name)
        images += filter(is_image, walk(path) if holds_images and path.is_dir() else [path])
    return folder.parent, images


def _read(path: Path, changes: Counter[str]) -> list[tuple[str, list[object], Labels]]:
    """Each image's file name, stated size and objects."""
    content = read_json(path)
    if not (isinstance(content, dict) and all(isinstance(content.get(k), list) for k in _LISTS)):
        raise UnknownFormatError(f"{path} lacks COCO's lists of {', '.join(_LISTS)}")
    with reading(f"{path}, categories"):
        names = {key: row["name"] for key, row in _by_id(content["categories"]).items()}
    with reading(f"{path}, images"):
        images = {
            key: (str(row["file_name"]), [row.get("width"), row.get("height")])
            for key, row in _by_id(content["images"]).items()
        }
    objects: dict[str, tuple[list, list, list]] = {key: ([], [], []) for key in images}
    for number, row in enumerate(content["annotations"], 1):
        with reading(f"{path}, annotation {number}"):
            for key, known in (("image_id", images), ("category_id", names)):
                if str(row[key]) not in known:
                    raise ValueError(f"its {key}, {str(row[key])[:40]!r}, is not in the file")
            corners, classes, levels = objects[str(row["image_id"])]
            corners.append(_corners(row, changes))
            classes.append(class_name(names[str(row["category_id"])]))
            levels.append(
                max(difficulty_of(row.get(k)) for k in ("iscrowd", "ignore", "difficult"))
            )
            changes["crowd(s) are marked as difficult"] += difficulty_of(row.get("iscrowd"))
    return [(*images[key], make_labels(*objects[key])) for key in images]


def _by_id(rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for row in rows:
        if found.setdefault(key := str(row["id"]), row) != row:
            raise ValueError(f"two have the id {key[:40]!r}")
    return found


def _corners(row: dict[str, Any], changes: Counter[str]) -> np.ndarray:
    if isinstance(parts := row.get("segmentation") or [], dict):
        # COCO keeps masks for crowds. CVAT, which adds attributes, calls any mask a crowd.
        if not row.get("iscrowd") or "attributes" in row:
            raise UnknownFormatError("it is a run-length mask: export the objects as polygons")
    elif not isinstance(parts, list):
        raise ValueError("its segmentation is not a list")
    elif any(parts):
        parts = parts if isinstance(parts[0], list) else [parts]
        if any(len(part) % 2 for part in parts):
            raise ValueError("a polygon has an odd count of coordinates")
        return smallest_rectangle(
            np.reshape(as_numbers(x for part in parts for x in part), (-1, 2))
        )

    if len(box := as_numbers(row["bbox"])) != 4:
        raise UnknownFormatError(f"it has no polygon, and a bbox of {len(box)} numbers, not 4")
    if key := next((k for k in row if row[k] and (ANGLE.search(k) or k in ("rbox", "obb"))), None):
        raise UnknownFormatError(f"a bbox with {key[:40]!r} is an unknown kind of box")
    (degrees,) = as_numbers([(row.get("attributes") or {}).get("rotation", 0)])  # CVAT's
    changes["object(s) have no polygon or angle, and are upright"] += not degrees
    left, top, w, h = box
    return turned_box(left + w / 2, top + h / 2, w, h, math.radians(degrees))
