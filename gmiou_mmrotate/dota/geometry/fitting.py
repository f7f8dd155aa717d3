"""Fitting one rectangle to the pieces of an object. Points in here are complex: x + iy."""

import numpy as np
import shapely

from gmiou_mmrotate.dota.geometry.matching import best_of_each
from gmiou_mmrotate.dota.geometry.polygons import areas, clip, intersections, iou_of_areas

_SCAN_LINES = 24
_TURNS = 3


def _outline(
    points: np.ndarray, owners: np.ndarray, starts: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """(2, sets, lines): the least and most y of each set at x = `places`. NaN where it has none."""
    first, last = points[:, :, None], np.roll(points, -1, axis=1)[:, :, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = (places[owners, None] - first.real) / (last - first).real
    y = first.imag + np.where((steps >= 0) & (steps <= 1), steps, np.nan) * (last - first).imag
    return np.stack([end.reduceat(end.reduce(y, axis=1), starts) for end in (np.fmin, np.fmax)])


def _quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Along the last axis, without NaN. np.nanquantile would loop over the rows in Python."""
    place = (share * (np.isfinite(values).sum(-1, keepdims=True) - 1)).round().astype(int)
    return np.take_along_axis(np.sort(values), place, axis=-1)[..., 0]


def _between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low[:, None] + (high - low)[:, None] * (np.arange(_SCAN_LINES) + 0.5) / _SCAN_LINES


def _direction(rectangles: np.ndarray) -> np.ndarray:
    """The angle of the longer of the first two sides."""
    sides = np.diff(rectangles[:, :3])
    return np.angle(sides[np.arange(len(sides)), np.abs(sides).argmax(1)])


def _turn(points: np.ndarray, angles: np.ndarray) -> np.ndarray:
    return points * np.exp(1j * angles)[:, None]


def _rectangles(
    left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    level = np.stack([left, right, right, left], 1) + 1j * np.stack([top, top, bottom, bottom], 1)
    turned = _turn(level, angles)
    return np.stack([turned.real, turned.imag], axis=2)


def _along_outline(polygons: np.ndarray, owners: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sides at the median of the pieces' outline, and at its median slope: good against noise."""
    clouds = shapely.multipoints(polygons.reshape(-1, 2), indices=np.repeat(owners, 4))
    corners, sets = shapely.get_coordinates(shapely.oriented_envelope(clouds), return_index=True)
    firsts = np.unique(sets, return_index=True)[1]
    angles = _direction((corners @ [1, 1j])[firsts[:, None] + np.arange(3)])

    points, half = polygons @ [1, 1j], _SCAN_LINES // 2
    for turn in range(_TURNS + 1):
        level = _turn(points, -angles[owners])
        left = np.minimum.reduceat(level.real.min(1), starts)
        right = np.maximum.reduceat(level.real.max(1), starts)
        outline = _outline(level, owners, starts, _between(left, right))
        if turn < _TURNS:
            rises = np.hstack(outline[..., half:] - outline[..., :half])
            angles += np.arctan2(np.nan_to_num(_quantile(rises, 0.5)), (right - left) / 2)
    top, bottom = _quantile(outline, 0.5)
    # An end piece that lies a little to one side meets few of the lines, and must still count.
    ends = _outline(level.imag + 1j * level.real, owners, starts, _between(top, bottom))
    return _rectangles(_quantile(ends[0], 0.25), top, _quantile(ends[1], 0.75), bottom, angles)


def _touching_sides(polygons: np.ndarray, owners: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The least rectangle that reaches every side of every piece: good for wide objects.

    The box around a piece of a wide object often lies along the tile, with one corner far outside
    the object. The object touches each of its sides, so it reaches the next corner at least.
    """
    points = polygons @ [1, 1j]
    angles = _direction(points)
    slanted = areas(polygons) * np.abs(np.sin(2 * angles))
    angles = angles[best_of_each(owners, slanted, owners)]
    level = _turn(points, -angles[owners])
    ordered = np.sort([level.real, level.imag])
    left, top = np.minimum.reduceat(ordered[..., 1], starts, axis=1)
    right, bottom = np.maximum.reduceat(ordered[..., 2], starts, axis=1)
    return _rectangles(left, top, right, bottom, angles)


def _expected_pieces(boxes: np.ndarray, windows: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """The rectangle, at its angle, around each box's part in its window."""
    parts = shapely.convex_hull(shapely.linestrings(boxes)) & shapely.box(*windows.T)
    corners, rows = shapely.get_coordinates(parts, return_index=True)
    level = _turn(corners @ [[1], [1j]], -angles[rows]).view(float)
    low, high = np.full((2, len(boxes), 2), np.nan)
    np.fmin.at(low, rows, level)
    np.fmax.at(high, rows, level)
    left, top, right, bottom = np.nan_to_num(np.hstack([low, high])).T
    return _rectangles(left, top, right, bottom, angles)


def fit_rectangles(
    polygons: np.ndarray, windows: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A rectangle (objects, 4, 2) for each object, and how well it explains the object's pieces.

    Each piece is a polygon seen through a window (N, 4). `owners` numbers their objects, in order.
    The measure is the IoU of the pieces with those that the rectangle would give.
    """
    starts, seen = np.unique(owners, return_index=True)[1], clip(polygons, windows)
    fits = np.nan_to_num([f(polygons, owners, starts) for f in (_along_outline, _touching_sides)])
    ious = []
    for boxes in fits:
        expected = _expected_pieces(boxes[owners], windows, _direction(polygons @ [1, 1j]))
        parts = intersections(seen, expected), areas(seen), areas(clip(expected, windows))
        ious.append(iou_of_areas(*np.add.reduceat(parts, starts, axis=1)))
    return fits[np.argmax(ious, axis=0), np.arange(len(starts))], np.max(ious, axis=0)
