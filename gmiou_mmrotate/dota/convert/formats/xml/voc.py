"""Pascal VOC with an angle.

roLabelImg adds `robndbox`, whose angle is in radians. CVAT turns `bndbox` by the attribute
`rotation`, in degrees. Both turn clockwise on the screen, about the box's centre. DIOR-R's
`robndbox` has four corners instead.
"""

import math
from xml.etree.ElementTree import Element

import numpy as np

from gmiou_mmrotate.dota.convert.formats.xml.fields import field, numbers, radian_box
from gmiou_mmrotate.dota.convert.shapes import ANGLE, turned_box
from gmiou_mmrotate.errors import UnknownFormatError

SIZE = ("size/width", "size/height")

_BOXES = {"robndbox": ("cx", "cy", "w", "h", "angle"), "bndbox": ("xmin", "ymin", "xmax", "ymax")}
_DIOR = [
    f"{x}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for x in "xy"
]
# The groups that VOC's files have, and that hold neither objects nor an object's outline.
_OF_AN_IMAGE = {"source", "owner", "size", "metadata"}
_OF_AN_OBJECT = {"attributes", "actions", "part"}


def objects(root: Element) -> list[Element]:
    others = [child.tag for child in root if len(child) and child.tag not in _OF_AN_IMAGE]
    if others and "object" not in others:
        raise UnknownFormatError(f"it has <{others[0]}> in place of Pascal VOC's <object>")
    return root.findall("object")


def name(element: Element) -> str:
    return field(element, "name")


def corners(element: Element) -> np.ndarray:
    shapes = [child for child in element if len(child) and child.tag not in _OF_AN_OBJECT]
    shapes = [shape for shape in shapes if shape.tag == "robndbox"] or shapes
    if len(shapes) != 1 or (box := shapes[0]).tag not in _BOXES:
        found = " and ".join(f"<{shape.tag}>" for shape in shapes[:3]) or "no box"
        raise UnknownFormatError(f"found {found}, expected one <robndbox> or <bndbox>")
    if box.find(_DIOR[0]) is not None:
        return np.reshape(numbers(box, _DIOR), (4, 2))
    # Another tool's corners or angle must not be passed over, which would leave an upright box.
    unknown = [child.tag for child in box if child.tag not in _BOXES[box.tag]]
    if box.tag == "bndbox":
        unknown += [child.tag for child in element if ANGLE.search(child.tag)]
        unknown += filter(ANGLE.search, [*element.attrib, *box.attrib])
    if unknown and (box.tag == "bndbox" or box.find("angle") is None):
        raise UnknownFormatError(f"<{box.tag}> with <{unknown[0]}> is an unknown kind of box")

    if box.tag == "robndbox":
        return radian_box(box, _BOXES[box.tag])
    left, top, right, bottom = numbers(box, _BOXES[box.tag])
    centre = (left + right) / 2, (top + bottom) / 2
    return turned_box(*centre, right - left, bottom - top, _rotation(element))


def _rotation(element: Element) -> float:
    for attribute in element.iterfind("attributes/attribute"):
        if attribute.findtext("name", "").strip().lower() == "rotation":
            return math.radians(*numbers(attribute, ["value"]))
    return 0
