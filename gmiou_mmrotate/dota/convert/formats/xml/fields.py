"""The values of an XML element's children."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.shapes import turned_box


def field(element: Element, tag: str) -> str:
    if not (value := element.findtext(tag, "").strip()):
        raise ValueError(f"<{tag}> is missing or empty")
    return value


def numbers(element: Element, tags: Sequence[str]) -> list[float]:
    return text.parse_numbers([field(element, tag) for tag in tags])


def radian_box(element: Element, tags: Sequence[str]) -> np.ndarray:
    """`tags` hold the centre's x and y, the width, the height and the angle."""
    cx, cy, w, h, angle = numbers(element, tags)
    if abs(angle) > 2 * math.pi + 0.01:
        raise ValueError(f"the angle {angle:g} is over a full turn: it must be in radians")
    return turned_box(cx, cy, w, h, angle)
