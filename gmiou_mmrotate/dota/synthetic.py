"""Drawn aerial-like scenes with exact labels: fields and roads, square roofs and long vehicles."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gmiou_mmrotate.dota.folders import IMAGES, LABELS
from gmiou_mmrotate.dota.labels import Labels, format_labels
from gmiou_mmrotate.files import write_atomically


class _Kind(NamedTuple):
    name: str
    lengths: tuple[float, float]
    aspects: tuple[float, float]
    colour: tuple[int, int, int]
    # A part in another shade, as (left, right, top, bottom) in half-sides.
    detail: tuple[float, float, float, float]


_SQUARE = _Kind("building", (22, 44), (1, 1), (70, 95, 185), (-1, 1, 0, 1))
_KINDS = (
    _SQUARE,
    _SQUARE,
    _Kind("truck", (26, 40), (2.3, 3), (225, 225, 220), (0.55, 1, -1, 1)),
    _Kind("barge", (44, 64), (3, 4.5), (170, 120, 60), (-0.8, 0.8, -0.5, 0.5)),
)
_WHOLE = (-1, 1, -1, 1)
_PIXELS_AN_ATTEMPT = 2500
_SUBPIXEL_BITS = 4


def _ground(rng: np.random.Generator, size: int) -> np.ndarray:
    grass, soil = np.array([70, 115, 85]), np.array([105, 140, 150])
    share = cv2.resize(
        rng.random((size // 64 + 2,) * 2), (size, size), interpolation=cv2.INTER_CUBIC
    )
    image = (grass + share[..., None] * (soil - grass)).astype(np.uint8)
    for start, end in rng.integers(size, size=(2, 2)).tolist():
        way = 1 if rng.random() < 0.5 else -1
        cv2.line(
            image,
            (0, start)[::way],
            (size, end)[::way],
            (115, 115, 115),
            int(rng.integers(8, 16)),
            cv2.LINE_AA,
        )
    for x, y in rng.integers(size, size=(size**2 // 4000, 2)).tolist():
        cv2.circle(image, (x, y), int(rng.integers(3, 8)), (45, 85, 50), -1, cv2.LINE_AA)
    return image


def _outline(centre: np.ndarray, axes: np.ndarray, part: tuple[float, ...]) -> np.ndarray:
    left, right, top, bottom = part
    return centre + np.array([(left, top), (right, top), (right, bottom), (left, bottom)]) @ axes


def _fill(image: np.ndarray, polygon: np.ndarray, colour: np.ndarray) -> None:
    # OpenCV counts from a pixel's centre, labels from its corner.
    points = np.round((polygon - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillConvexPoly(image, points, colour.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)


def draw_scene(rng: np.random.Generator, size: int) -> tuple[np.ndarray, Labels]:
    """A BGR image in which no objects touch, about half of them square."""
    image = _ground(rng, size)
    discs, polygons, names = np.zeros((0, 3)), [], []
    for _ in range(size**2 // _PIXELS_AN_ATTEMPT):
        kind = _KINDS[rng.integers(len(_KINDS))]
        length, angle = rng.uniform(*kind.lengths), rng.uniform(0, 2 * np.pi)
        half_sides = np.array([length, length / rng.uniform(*kind.aspects)]) / 2
        radius = np.hypot(*half_sides) + 2
        centre = rng.uniform(radius, size - radius, 2)
        if (np.hypot(*(discs[:, :2] - centre).T) < discs[:, 2] + radius).any():
            continue
        cos, sin = np.cos(angle), np.sin(angle)
        axes = half_sides[:, None] * np.array([(cos, sin), (-sin, cos)])
        colour = np.clip(kind.colour + rng.normal(0, 12, 3), 0, 255)
        polygon = _outline(centre, axes, _WHOLE)
        _fill(image, polygon + 2, np.array([40, 50, 45]))
        _fill(image, polygon, colour)
        _fill(image, _outline(centre, axes, kind.detail), 0.75 * colour)
        discs = np.vstack((discs, [*centre, radius]))
        polygons.append(polygon)
        names.append(kind.name)
    grainy = np.clip(image + rng.normal(0, 4, (size, size, 1)), 0, 255).astype(np.uint8)
    return grainy, Labels(np.array(polygons).reshape(-1, 4, 2), names, np.zeros(len(names), int))


def write_scenes(folder: Path, count: int, size: int, seed: int) -> None:
    """Fill `images/` and `labelTxt/` under `folder`."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        image, labels = draw_scene(rng, size)
        name = f"scene{index:04d}"
        write_atomically(folder / IMAGES / f"{name}.png", cv2.imencode(".png", image)[1].data)
        write_atomically(folder / LABELS / f"{name}.txt", format_labels(labels))
