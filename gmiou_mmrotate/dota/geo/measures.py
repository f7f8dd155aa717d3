"""Sizes and bearings on the ground. A projection's own metres can be wrong several times over."""

import numpy as np

MEASURES = ("length_m", "width_m", "area_m2", "bearing_deg")

_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137, 0.00669437999014  # of WGS 84


def geocentric(degrees: np.ndarray) -> np.ndarray:
    """(..., 2) longitudes and latitudes as (..., 3) metres from the Earth's centre."""
    longitude, latitude = np.moveaxis(np.radians(degrees), -1, 0)
    radius = _RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    out, up = radius * np.cos(latitude), radius * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude)
    return np.stack([out * np.cos(longitude), out * np.sin(longitude), up], axis=-1)


def measure(corners: np.ndarray) -> np.ndarray:
    """The `MEASURES` (N, 4) of boxes (N, 4, 2) in WGS 84.

    Where pixels are not square on the ground, a box is a parallelogram there. So the width is
    taken at right angles to the length.
    """
    a, b, c, d = geocentric(corners).swapaxes(0, 1)
    first, second = (b - a + c - d) / 2, (d - a + c - b) / 2
    longer = (first**2).sum(1, keepdims=True) >= (second**2).sum(1, keepdims=True)
    axis = np.where(longer, first, second)
    length, area = np.linalg.norm([axis, np.cross(first, second)], axis=-1)

    x, y, z = (a + b + c + d).T
    longitude = np.arctan2(y, x)
    latitude = np.arctan2(z, (1 - _ECCENTRICITY_SQUARED) * np.hypot(x, y))
    level = (axis[:, 0] + 1j * axis[:, 1]) * np.exp(-1j * longitude)  # outwards, and east
    north = axis[:, 2] * np.cos(latitude) - level.real * np.sin(latitude)
    bearing = (np.degrees(np.arctan2(level.imag, north)) % 180).round(2) % 180
    return np.stack([length, area / np.maximum(length, 1e-300), area, bearing], axis=1).round(4)
