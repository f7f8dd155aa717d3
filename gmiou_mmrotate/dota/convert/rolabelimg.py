"""roLabelImg's XML: Pascal VOC with `robndbox` (cx, cy, w, h, angle in radians, clockwise)."""

import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.errors import GmiouError

_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def read_rolabelimg(path: Path, width: int, height: int) -> Labels:
    """The objects drawn on an image of the given size. Upright boxes are read too."""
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
            names.append(_field(element, "name"))
        except ValueError as cause:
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
