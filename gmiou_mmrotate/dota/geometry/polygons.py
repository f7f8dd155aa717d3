"""Exact geometry of polygons, convex or not, as arrays of corners (N, corners, 2).

Plain NumPy: a compiler would take longer to start than a whole DOTA split takes to score.
"""

import numpy as np

_PAIRS_AT_ONCE = 1024  # Keeps the temporaries in the CPU's cache.
_CORNER_ORDERS = np.array([[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 1, 3]])


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def areas(polygons: np.ndarray) -> np.ndarray:
    spokes = polygons[..., 1:, :] - polygons[..., :1, :]
    return np.abs(_cross(spokes[..., :-1, :], spokes[..., 1:, :]).sum(-1)) / 2


def bounds(polygons: np.ndarray) -> np.ndarray:
    """(N, 4): left, top, right, bottom."""
    # NumPy reduces a leading axis many times faster than a short inner one.
    by_corner = np.ascontiguousarray(polygons.transpose(1, 0, 2))
    return np.hstack([by_corner.min(0), by_corner.max(0)])


def least_rectangles(quads: np.ndarray) -> np.ndarray:
    """(N, 5): the least rectangle around each, as its centre, sides and angle in radians."""
    # It has a side along the hull, which is a side or a diagonal of the quadrilateral.
    points = quads @ np.array([1, 1j])
    angles = np.angle(points[:, [1, 2, 3, 0, 2, 3]] - points[:, [0, 1, 2, 3, 0, 1]])
    level = points[:, None] * np.exp(-1j * angles)[..., None]
    low, high = (np.stack([end(level.real, 2), end(level.imag, 2)], 2) for end in (np.min, np.max))
    best = np.arange(len(quads)), (high - low).prod(2).argmin(1)
    centres = (low + high)[best] @ np.array([0.5, 0.5j]) * np.exp(1j * angles[best])
    return np.column_stack([centres.real, centres.imag, (high - low)[best], angles[best]])


def rectangle_corners(boxes: np.ndarray) -> np.ndarray:
    """The corners of (N, 5) rectangles, clockwise from an upright one's top left."""
    x, y, w, h, angle = boxes.T[..., None]
    level = w * [-0.5, 0.5, 0.5, -0.5] + 1j * h * [-0.5, -0.5, 0.5, 0.5]
    points = x + 1j * y + level * np.exp(1j * angle)
    return np.stack([points.real, points.imag], axis=2)


def untangle(quads: np.ndarray) -> np.ndarray:
    """Reorder the corners of quadrilaterals whose sides cross. The others stay as they are."""
    sides = quads[:, [1, 2, 3, 0]] - quads
    turns = _cross(sides, sides[:, [1, 2, 3, 0]])
    crossed = ((turns > 0).sum(1) == 2) & ((turns < 0).sum(1) == 2)
    if crossed.any():
        choices = quads[crossed][:, _CORNER_ORDERS]
        quads = quads.copy()
        quads[crossed] = choices[np.arange(len(choices)), areas(choices).argmax(1)]
    return quads


def clip(polygons: np.ndarray, rectangles: np.ndarray) -> np.ndarray:
    """Each polygon's part inside its rectangle (N, 4), with five corners for every one it had.

    Sides are divided where they cross the rectangle's four lines. Clamping then flattens whatever
    lies outside onto the rectangle's outline, where it encloses nothing.
    """
    count, corners, _ = polygons.shape
    sides = np.roll(polygons, -1, axis=1) - polygons
    to_lines, along = rectangles[:, None] - np.tile(polygons, 2), np.tile(sides, 2)
    steps = np.zeros((count, corners, 5))
    np.divide(to_lines, along, out=steps[..., 1:], where=np.abs(to_lines) < np.abs(along))
    steps = np.sort(steps.clip(0, 1))[..., None]
    points = (polygons[:, :, None] + steps * sides[:, :, None]).reshape(count, corners * 5, 2)
    return points.clip(rectangles[:, None, :2], rectangles[:, None, 2:])


def _sides(polygons: np.ndarray) -> np.ndarray:
    """(6, corners, N): each side's x and y at its start, its least and most x, slope and sense."""
    x, y = np.ascontiguousarray(polygons.T)
    following = np.arange(1 - len(x), 1)
    next_x = x[following]
    run, rise = next_x - x, y[following] - y
    slope = np.divide(rise, run, out=np.zeros_like(run), where=np.abs(run) > 1e-100)
    return np.stack([x, y, np.minimum(x, next_x), np.maximum(x, next_x), slope, np.sign(run)])


def _intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # A polygon is a signed sum of the regions under its sides. So the common area is a signed sum,
    # over pairs of sides, of the integral of min(ya, yb) = (ya + yb - |ya - yb|) / 2 where both
    # span x. The first two terms cancel around a closed outline, which leaves the area between
    # the two sides: no sorting, no list of vertices and no special case where sides coincide.
    xa, ya, left_a, right_a, slope_a, sense_a = _sides(a)[:, :, None]
    xb, yb, left_b, right_b, slope_b, sense_b = _sides(b)[:, None]
    left = np.maximum(left_a, left_b)
    width = np.maximum(np.minimum(right_a, right_b) - left, 0)
    first = ya - yb + slope_a * (left - xa) - slope_b * (left - xb)
    last = first + (slope_a - slope_b) * width
    total = np.abs(first) + np.abs(last)
    # Twice the mean gap: a trapezium's, less a part where the sides cross and make two triangles.
    gaps = total + 2 * np.minimum(first * last, 0) / (total + 1e-300)
    return np.abs((gaps * width * (sense_a * sense_b)).sum((0, 1))) / 4


def intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area common to a[i] and b[i]."""
    common = np.empty(len(a))
    for start in range(0, len(a), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        common[part] = _intersections(a[part], b[part])
    return common


def iou_of_areas(common: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """IoU from the common area and each one's own: within [0, 1], and 0 for an empty shape."""
    common = np.minimum(common, np.minimum(a, b))
    return common / np.maximum(a + b - common, 1e-300)
