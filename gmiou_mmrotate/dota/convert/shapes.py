"""The four corners of the shapes that labelling tools draw."""

import math
import re
from collections.abc import Iterable

import cv2
import numpy as np

from gmiou_mmrotate.dota import text

# A field of such a name must not be passed over, which would leave an upright box.
ANGLE = re.compile("angle|rotat|theta", re.IGNORECASE)

_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def as_numbers(values: Iterable[object]) -> list[float]:
    return text.parse_numbers(list(map(str, values)))


def as_points(pairs: list[list[object]]) -> np.ndarray:
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError("a point is not a pair of x and y")
    return np.reshape(as_numbers(value for pair in pairs for value in pair), (-1, 2))


def turned_box(cx: float, cy: float, w: float, h: float, radians: float = 0) -> np.ndarray:
    """The angle is clockwise on the screen."""
    cos, sin = math.cos(radians), math.sin(radians)
    corners = _UNIT_SQUARE * (w, h) @ np.array([[cos, sin], [-sin, cos]]) + (cx, cy)
    if np.abs(corners).max() > text.MAX_NUMBER:
        raise ValueError(f"a corner lies beyond ±{text.MAX_NUMBER:,.0f}")
    return corners.round(4)


def box_around(outline: np.ndarray) -> np.ndarray:
    """Four convex corners are a box already. Any other outline gives its smallest rectangle."""
    if not len(outline):
        raise ValueError("the shape has no points")
    if (outline[0] == outline[-1]).all():
        outline = outline[: max(len(outline) - 1, 1)]
    origin = outline[0].round()  # OpenCV works in float32.
    near = (outline - origin).astype(np.float32)
    if len(outline) == 4 == len(cv2.convexHull(near)):
        return outline.round(4)
    centre, sides, degrees = cv2.minAreaRect(near)
    return turned_box(*(origin + centre), *sides, math.radians(degrees))
