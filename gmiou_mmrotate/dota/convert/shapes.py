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


def smallest_rectangle(outline: np.ndarray) -> np.ndarray:
    origin = outline[0].round()  # OpenCV works in float32.
    centre, (w, h), degrees = cv2.minAreaRect((outline - origin).astype(np.float32))
    return turned_box(origin[0] + centre[0], origin[1] + centre[1], w, h, math.radians(degrees))


def box_around(outline: np.ndarray) -> np.ndarray:
    """Four convex corners are a box already. Any other outline gives its smallest rectangle."""
    if len(outline) == 5 and (outline[0] == outline[4]).all():
        outline = outline[:4]
    if len(outline) == 4 == len(cv2.convexHull((outline - outline[0]).astype(np.float32))):
        return outline.round(4)
    return smallest_rectangle(outline)
