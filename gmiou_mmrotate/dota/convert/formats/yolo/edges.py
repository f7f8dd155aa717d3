"""Boxes that reach over the image's edge, where YOLO allows no corner."""

from itertools import combinations

import cv2
import numpy as np

from gmiou_mmrotate.dota.geometry.polygons import areas, clip, intersections, iou_of_areas

_ROUNDING = 0.01  # in pixels


def visible_corners(quad: np.ndarray, size: tuple[int, int]) -> np.ndarray | None:
    """Four corners of the box's part in the image, or None if it has no such part.

    Training takes the smallest rectangle around the four as the box. So they are those whose
    rectangle best covers that part at the box's own angle.
    """
    origin = quad.mean(0).clip(0, size)  # OpenCV works in float32, so keep the numbers small.
    outline = cv2.convexHull((quad - origin).astype(np.float32))[:, 0]
    if (visible := _part_within(outline, np.hstack([-origin, size - origin]))) is None:
        return None
    wanted = _rectangles(visible, np.radians(cv2.minAreaRect(outline)[2]))
    choices = np.array(list(combinations(visible, 4)))
    # The smallest rectangle lies along a side. Where several sides tie, count on the worst.
    sides = choices - np.roll(choices, 1, axis=1)
    boxes = _rectangles(choices[:, None], np.arctan2(sides[..., 1], sides[..., 0]))
    sizes, flat = areas(boxes), boxes.reshape(-1, 4, 2)
    common = intersections(flat, np.broadcast_to(wanted, flat.shape)).reshape(sizes.shape)
    ious = iou_of_areas(common, sizes, areas(wanted))
    fit = np.where(sizes <= 1.001 * sizes.min(1, keepdims=True), ious, 1).min(1)
    best = np.lexsort((areas(choices), fit.round(3)))[-1]
    return (choices[best] + origin).round(4).clip(0, size)


def _part_within(outline: np.ndarray, frame: np.ndarray) -> np.ndarray | None:
    """At least four points around a convex outline's part in a rectangle, if it is a pixel."""
    points = clip(outline[None].astype(float), frame[None])[0]
    # `clip` leaves further points along the frame, where they enclose nothing.
    points = points[[cv2.pointPolygonTest(outline, p, True) > -_ROUNDING for p in points.tolist()]]
    if len(points) < 3:
        return None
    part = cv2.approxPolyDP(cv2.convexHull(points.astype(np.float32)), _ROUNDING, True)[:, 0]
    if cv2.contourArea(part) < 1:
        return None
    return (np.vstack([part, (part[-1] + part[0]) / 2]) if len(part) == 3 else part).astype(float)


def _rectangles(points: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """The rectangle (..., 4, 2) around each set of points (..., N, 2) at each angle (...)."""
    cos, sin = np.cos(angles), np.sin(angles)
    axes = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], -2)
    along = points @ axes.swapaxes(-1, -2)
    low, high = along.min(-2, keepdims=True), along.max(-2, keepdims=True)
    return np.where([[0, 0], [1, 0], [1, 1], [0, 1]], high, low) @ axes
