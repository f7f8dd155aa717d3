"""The scale, window and levels that suit a data set's objects."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.dota.framing import image_shape
from gmiou_mmrotate.dota.geometry.polygons import least_rectangles
from gmiou_mmrotate.dota.labels import Labels, all_upright, read_labels
from gmiou_mmrotate.errors import GmiouError

# In the network's pixels. The finest level has a stride of 8 and anchors of 24.
_WANTED_SMALL, _LEAST_SMALL, _MOST_LARGE = 22, 10, 384
_SCALES = 1 / 16, 4
_STRIDES = 8, 16, 32, 64, 128
_STRIDES_AN_OBJECT = 10  # along the longest that a level serves
_INPUT_SIZES = 256, 1024
_IMAGES_MEASURED = 200
_LEAST_OF_A_CLASS = 5


class ObjectSizes:
    """What training must cover, in the images' pixels.

    `small` is the median size in the class of the smallest objects. `large` is a length that few
    objects exceed, overall and in any one class. `image_side` is a long side that few images do.
    """

    def __init__(
        self, labels: Sequence[Labels], image_sides: Sequence[int], classes: Iterable[str]
    ) -> None:
        names = np.array([name.casefold() for each in labels for name in each.names], dtype=str)
        wanted = np.isin(names, [name.casefold() for name in classes])
        if not wanted.any():
            raise GmiouError("the training labels have no object of these classes")
        polygons = np.concatenate([each.polygons for each in labels])[wanted]
        short, long = np.sort(least_rectangles(polygons)[:, 2:4]).T
        # A thin object is only as easy to see as it is wide.
        sizes = np.minimum(np.sqrt(short * long), 2 * short)
        groups = [names[wanted] == name for name in set(names[wanted])]
        groups = [group for group in groups if group.sum() >= _LEAST_OF_A_CLASS] or groups
        self.small = float(min(np.median(sizes[group]) for group in groups))
        longest_class = max(np.median(long[group]) for group in groups)
        self.large = float(max(np.quantile(long, 0.95), longest_class))
        self.image_side = float(np.quantile(image_sides, 0.9))
        self.upright = all_upright(labels)

    @classmethod
    def of_folders(cls, roots: Iterable[str | Path], classes: Sequence[str]) -> "ObjectSizes":
        labels, sides = [], []
        for root in roots:
            if not (folder := open_folder(root)).labels:
                raise GmiouError(f"{root} has no labels to train on")
            labels += [read_labels(path, classes) for path in folder.labels.values()]
            paths = list(folder.images.values())
            sides += [max(image_shape(p)) for p in paths[:: len(paths) // _IMAGES_MEASURED + 1]]
        return cls(labels, sides, classes)

    def scale(self) -> float:
        """The least that shows the small objects well, or less if the large ones need that."""
        for_large = max(_MOST_LARGE / self.large, _LEAST_SMALL / self.small)
        scale = min(max(min(_WANTED_SMALL / self.small, for_large), _SCALES[0]), _SCALES[1])
        return round(2 ** (round(4 * math.log2(scale)) / 4), 4)

    def window(self, scale: float, least: int, most: int) -> int:
        return _multiple_of_32(1.1 * self.large * scale, least, most)

    def strides(self, scale: float, least: int) -> list[int]:
        """The levels up to the stride `least`, and as many more as the large objects need."""
        longest = self.large * scale
        return [s for s in _STRIDES if s <= least or s / 2 * _STRIDES_AN_OBJECT < longest]

    def input_size(self, scale: float) -> int:
        """For testing and prediction: most images whole, or else tiles of them."""
        return _multiple_of_32(self.image_side * scale, *_INPUT_SIZES)


def _multiple_of_32(value: float, least: int, most: int) -> int:
    return min(max(32 * math.ceil(value / 32), least), most)
