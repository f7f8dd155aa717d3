"""LabelMe's JSON, a file for each image. X-AnyLabeling adds `rotation` shapes and `difficult`."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.convert.label_set import (
    LabelSet,
    Options,
    Sample,
    check_drawn_on,
    class_name,
    difficulty_of,
    reading,
)
from gmiou_mmrotate.dota.convert.pairing import named_as_images, pair
from gmiou_mmrotate.dota.convert.shapes import as_points, box_around, turned_box
from gmiou_mmrotate.dota.images.copying import copy_image
from gmiou_mmrotate.dota.json_files import json_files, mentions, read_json
from gmiou_mmrotate.dota.labels import Labels, make_labels
from gmiou_mmrotate.errors import UnknownFormatError
from gmiou_mmrotate.files import write_atomically

_OUTLINES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
_NO_AREA = ("point", "points", "line", "linestrip")


def recognises(source: Path, files: Sequence[Path]) -> bool:
    return any(mentions(path, "shapes") for path in named_as_images(json_files(files), files))


def find(root: Path, files: Sequence[Path], options: Options) -> LabelSet:
    subsets, notes = pair(root, files, json_files(files), "JSON")
    changes = Counter[str]()
    return LabelSet(subsets, partial(_read, changes), notes=notes, changes=changes)


def _read(changes: Counter[str], path: Path, sample: Sample) -> Labels:
    content = read_json(path)
    if not (isinstance(content, dict) and isinstance(content.get("shapes"), list)):
        raise UnknownFormatError(f"{path} has no list of shapes, as LabelMe's files have")
    with reading(path):
        check_drawn_on([content.get("imageWidth"), content.get("imageHeight")], sample)
    objects: dict[object, tuple[str, int, list[np.ndarray]]] = {}
    for number, shape in enumerate(content["shapes"], 1):
        with reading(f"{path}, shape {number}"):
            if (kind := shape.get("shape_type") or "polygon") in _NO_AREA:
                changes["point(s) and line(s) are left out"] += 1
                continue
            if not isinstance(label := shape["label"], str | int):
                raise ValueError("the label is not text")
            name, difficult = class_name(str(label)), difficulty_of(shape.get("difficult"))
            # LabelMe groups the parts of an object that something hides in the middle.
            grouped = kind == "polygon" and shape.get("group_id") not in (None, "")
            key = (name, shape["group_id"]) if grouped else number
            changes["polygon(s) are joined to another of their group"] += key in objects
            parts = objects.setdefault(key, (name, difficult, []))[2]
            parts.append(_outline(kind, as_points(shape["points"])))
    with reading(path):
        polygons = [box_around(np.vstack(parts)) for _, _, parts in objects.values()]
    rows = objects.values()
    return make_labels(polygons, [row[0] for row in rows], [row[1] for row in rows])


def _outline(kind: str, points: np.ndarray) -> np.ndarray:
    if kind not in (*_OUTLINES, "rectangle", "circle"):
        raise UnknownFormatError(f"{str(kind)[:40]!r} is an unknown kind of shape")
    if len(points) == 2 and kind == "rectangle":
        return turned_box(*points.mean(0), *np.ptp(points, axis=0))
    if len(points) == 2 and kind == "circle":  # the centre, then a point on the rim
        side = 2 * np.hypot(*(points[1] - points[0]))
        return turned_box(points[0, 0], points[0, 1], side, side)
    if not len(points) or kind == "circle" or (kind != "polygon" and len(points) != 4):
        raise ValueError(f"a {kind} cannot have {len(points)} point(s)")
    return points


def write(samples: Sequence[Sample], classes: Sequence[str], out: Path) -> list[str]:
    """Boxes are written as polygons, the one shape with a slant that every version opens."""
    cut = 0
    for sample in samples:
        image = copy_image(sample.image, sample.name, out / sample.subset)
        if not (labels := sample.labels):
            continue
        cut += int((labels.difficulty == 2).sum())
        rows = zip(labels.names, labels.polygons.tolist(), labels.difficulty.tolist(), strict=True)
        plain: dict[str, object] = {"group_id": None, "shape_type": "polygon", "flags": {}}
        content: dict[str, object] = {
            "version": "5.0.1",
            "flags": {},
            "shapes": [
                {"label": name, "points": points, **plain, "difficult": level > 0}
                for name, points, level in rows
            ],
            "imagePath": image.name,
            "imageData": None,
            "imageHeight": sample.size[1],
            "imageWidth": sample.size[0],
        }
        write_atomically(image.with_suffix(".json"), json.dumps(content, indent=2) + "\n")
    return [f"{cut:,} object(s) that a tile cuts are now marked as difficult"] * bool(cut)
