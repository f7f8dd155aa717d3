"""roLabelImg's XML: Pascal VOC with `robndbox` (cx, cy, w, h, angle in radians, clockwise)."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Sample, by_name, by_subset, class_name
from gmiou_mmrotate.dota.folders import DataFolder, pair_files
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.errors import GmiouError

_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def recognises(source: Path, files: Sequence[Path]) -> bool:
    return any(path.suffix.lower() == ".xml" for path in files)


def find(root: Path, files: Sequence[Path]) -> LabelSet:
    images = by_subset(filter(is_image, files), root)
    # GDAL leaves `.aux.xml` files beside images.
    xmls = [f for f in files if f.suffix.lower() == ".xml" and not f.name.endswith(".aux.xml")]
    labels = by_subset(xmls, root)
    if not images or not labels:
        raise GmiouError(f"{root} must hold both the images and their XML files")
    if list(labels) == [""] and list(images) != [""]:
        raise GmiouError(f"{root}: put each XML file in the train, val or test folder of its image")
    subsets = {}
    for subset in sorted({*images, *labels}):
        if subset not in images:
            raise GmiouError(f"{labels[subset][0]} has no images in the same subset: move them")
        named = by_name(images[subset])
        subsets[subset] = (
            pair_files(named, by_name(labels[subset]))
            if subset in labels
            else DataFolder(named, {})
        )
    return LabelSet(subsets, _read)


def _read(path: Path, sample: Sample, classes: Sequence[str] | None) -> Labels:
    if classes:
        raise GmiouError("XML files name their own classes: leave out --classes")
    width, height = sample.size
    try:
        root = ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise GmiouError(f"{path}: {error}: it must be well-formed XML in UTF-8") from None
    if root.tag != "annotation":
        raise GmiouError(f"{path}: expected roLabelImg's <annotation>, not <{root.tag}>")
    drawn_on = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    # roLabelImg writes 0 when it did not load the size.
    known = all(side.isdecimal() and float(side) for side in drawn_on)
    if known and list(map(float, drawn_on)) != [width, height]:
        raise GmiouError(
            f"{path} labels an image of {' x '.join(drawn_on)} px, but its image has "
            f"{width} x {height}: undo any resizing or EXIF rotation"
        )
    polygons, names, difficulty = [], [], []
    for number, element in enumerate(root.findall("object"), 1):
        try:
            polygons.append(_corners(element))
            names.append(class_name(_field(element, "name")))
        except (ValueError, GmiouError) as cause:
            raise GmiouError(f"{path}, object {number}: {cause}") from None
        difficulty.append(element.findtext("difficult", "").strip().lower() in ("1", "true"))
    return Labels(np.array(polygons).reshape(-1, 4, 2), names, np.array(difficulty, int))


def _field(element: ElementTree.Element, tag: str) -> str:
    if not (value := element.findtext(tag, "").strip()):
        raise ValueError(f"<{tag}> is missing or empty")
    return value


def _numbers(box: ElementTree.Element, *tags: str) -> list[float]:
    return text.parse_numbers([_field(box, tag) for tag in tags])


def _corners(element: ElementTree.Element) -> np.ndarray:
    boxes = {child.tag: child for child in element if len(child) and child.tag != "attributes"}
    if "robndbox" in boxes:
        cx, cy, w, h, angle = _numbers(boxes["robndbox"], "cx", "cy", "w", "h", "angle")
        if abs(angle) > 2 * math.pi + 0.01:
            raise ValueError(f"the angle {angle:g} is over a full turn: it must be in radians")
    # Beside another tool's oriented box, the upright one would quietly lose the angle.
    elif list(boxes) == ["bndbox"]:
        left, top, right, bottom = _numbers(boxes["bndbox"], "xmin", "ymin", "xmax", "ymax")
        cx, cy, w, h, angle = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0
    else:
        raise ValueError(f"expected <robndbox> or only <bndbox>, found {list(boxes) or 'neither'}")
    cos, sin = math.cos(angle), math.sin(angle)
    return _UNIT_SQUARE * (w, h) @ np.array([[cos, sin], [-sin, cos]]) + (cx, cy)
