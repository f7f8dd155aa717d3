"""Random labels and detections with the make-up of DOTA's, for timing `eval` and `merge`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geometry.polygons import bounds
from gmiou_mmrotate.dota.labels import DOTA_CLASSES, Labels, format_labels
from gmiou_mmrotate.dota.tiles import tile_name, windows
from gmiou_mmrotate.files import write_atomically

# By class: a rough share of the objects, and a typical length in pixels.
SHARES = np.array([90, 7, 16, 5, 190, 150, 310, 26, 5, 100, 5, 6, 72, 15, 3]) / 1000
LENGTHS = np.array([70, 90, 40, 250, 22, 50, 45, 90, 90, 30, 200, 60, 120, 40, 50])
UNIT_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2


def _boxes(rng: np.random.Generator, class_ids: np.ndarray, side: int) -> np.ndarray:
    count = len(class_ids)
    length = LENGTHS[class_ids] * rng.lognormal(0, 0.3, count)
    sizes = np.stack([length, length * rng.uniform(0.3, 1, count)], axis=1)
    points = (UNIT_CORNERS * sizes[:, None]) @ np.array([1, 1j])
    points *= np.exp(1j * rng.uniform(0, np.pi, (count, 1)))
    return np.stack([points.real, points.imag], axis=2) + rng.uniform(0, side, (count, 1, 2))


def draw(
    scenes: int, objects: int, detections: int, side: int
) -> tuple[dict[str, Labels], Detections]:
    """Seven detections in ten lie on an object. No two scores are equal."""
    rng = np.random.default_rng(0)
    crowding = rng.lognormal(0, 1.3, scenes)
    scene_ids = rng.choice(scenes, objects, p=crowding / crowding.sum())
    class_ids = rng.choice(len(DOTA_CLASSES), objects, p=SHARES)
    polygons = _boxes(rng, class_ids, side).round()
    difficult = (rng.random(objects) < 0.06).astype(int)
    labels = {}
    for scene in range(scenes):
        rows = np.flatnonzero(scene_ids == scene)
        names = [DOTA_CLASSES[class_id] for class_id in class_ids[rows]]
        labels[f"P{scene:04}"] = Labels(polygons[rows], names, difficult[rows])

    source = rng.integers(objects, size=detections)
    shift = rng.normal(0, 0.05, (detections, 1, 2)) * LENGTHS[class_ids[source], None, None]
    found = polygons[source] + shift
    stray = rng.random(detections) < 0.3
    found[stray] = _boxes(rng, class_ids[source[stray]], side)
    scores = (rng.permutation(detections) + 1) / detections * np.where(stray, np.sqrt(0.2), 1)
    return labels, Detections(
        list(labels),
        list(DOTA_CLASSES),
        scene_ids[source],
        class_ids[source],
        scores,
        found.round(1),
    ).select(np.argsort(scene_ids[source], kind="stable"))


def on_tiles(detections: Detections, side: int, sized_names: bool) -> Detections:
    """Move each detection to one of the tiles that hold its centre, and cut it off at the edge."""
    rng = np.random.default_rng(0)
    grid = windows(side, side, gap=200)
    starts = np.unique([window.x for window in grid])
    size = grid[0].size
    box = bounds(detections.polygons)
    centres = ((box[:, :2] + box[:, 2:]) / 2).clip(0, side - 1)
    first = np.searchsorted(starts + size, centres, side="right")
    cells = rng.integers(first, np.searchsorted(starts, centres, side="right"))
    images = [
        tile_name(scene, window) if sized_names else f"{scene}__1__{window.x}___{window.y}"
        for scene in detections.images
        for window in grid
    ]
    return replace(
        detections,
        images=images,
        image_ids=detections.image_ids * len(grid) + cells[:, 1] * len(starts) + cells[:, 0],
        polygons=(detections.polygons - starts[cells][:, None]).clip(0, size),
    )


def pile_on_a_seam(count: int) -> Detections:
    """Two tiles' detections of one bridge of 1,300 px, each a few pixels off."""
    rng = np.random.default_rng(0)
    tiles = np.arange(count) % 2
    centres = np.array([(649, 500), (375, 500)])[tiles, None] + rng.normal(0, 2, (count, 1, 2))
    images, polygons = ["S__1024__0___0", "S__1024__824___0"], centres + UNIT_CORNERS * (750, 30)
    return Detections(images, ["bridge"], tiles, 0 * tiles, rng.random(count), polygons)


def write_labels(labels: dict[str, Labels], folder: Path) -> None:
    for scene, objects in labels.items():
        write_atomically(folder / f"{scene}.txt", format_labels(objects))
