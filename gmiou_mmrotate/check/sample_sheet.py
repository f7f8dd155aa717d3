"""A sheet of labelled images, for a look at the data."""

from collections.abc import Sequence

import cv2
import numpy as np

from gmiou_mmrotate.check.folders import Sample
from gmiou_mmrotate.dota.images import read_image
from gmiou_mmrotate.dota.visualize import draw_polygons

_COLUMNS, _CELLS, _CELL_SIDE, _CAPTION = 4, 16, 480, 24


def sample_sheet(samples: Sequence[Sample], classes: Sequence[str]) -> np.ndarray:
    """A grid of labelled images: one of each class first, then others from all over the list."""
    class_ids = {name.casefold(): index for index, name in enumerate(classes)}
    chosen = _choose(samples)
    columns, pitch = min(len(chosen), _COLUMNS), np.array([_CELL_SIDE + 8, _CELL_SIDE + _CAPTION])
    width, height = pitch * (columns, -(-len(chosen) // columns))
    sheet = np.full((height, width, 3), 32, np.uint8)
    polygons, names = [], []
    for index, sample in enumerate(chosen):
        origin = pitch * divmod(index, columns)[::-1] + np.array([4, _CAPTION])
        x, y = origin.tolist()
        scale = _CELL_SIDE / sample.long_side
        size = [max(round(side * scale), 1) for side in (sample.width, sample.height)]
        image = cv2.resize(read_image(sample.path), size, interpolation=cv2.INTER_AREA)
        sheet[y : y + size[1], x : x + size[0]] = image
        caption = sample.path.name[-48:]
        cv2.putText(sheet, caption, (x, y - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))
        # Held to the cell, so that a stray label is not taken for a neighbour's.
        polygons.append((sample.labels.polygons * scale).clip(-4, _CELL_SIDE + 4) + origin)
        names += sample.labels.names
    ids = np.array([class_ids[name.casefold()] for name in names], np.int64)
    return draw_polygons(sheet, np.concatenate(polygons), ids, classes)


def _choose(samples: Sequence[Sample]) -> list[Sample]:
    labelled = [sample for sample in samples if sample.labels.names] or samples
    firsts: dict[str, int] = {}
    for index, sample in enumerate(labelled):
        for name in sample.labels.names:
            firsts.setdefault(name.casefold(), index)
    spread = np.linspace(0, len(labelled) - 1, _CELLS).round().astype(int).tolist()
    return [labelled[index] for index in list(dict.fromkeys([*firsts.values(), *spread]))[:_CELLS]]
