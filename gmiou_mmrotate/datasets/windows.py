"""Training on random windows of images of any size."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmengine.dist import get_world_size
from mmrotate.structures.bbox import RotatedBoxes

from gmiou_mmrotate.datasets.folder import DOTAFolderDataset
from gmiou_mmrotate.datasets.pixels import PixelStore
from gmiou_mmrotate.dota.geometry.polygons import areas, clip, least_rectangles, rectangle_corners
from gmiou_mmrotate.dota.tiles import PADDING
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.functional.options import check_count, check_positive

_ROOM = 1.2  # the least side of an object's cell, in the object's lengths


class _View(NamedTuple):
    """A square of `side` px, in which a point `p` of the image is `matrix @ (p - centre)` from the
    middle."""

    image: int
    centre: np.ndarray
    matrix: np.ndarray
    side: int


class _Lots:
    """[0, 1) cut into parts that are as wide as their chances."""

    def __init__(self, chances: np.ndarray) -> None:
        self._edges = np.cumsum([0, *chances])
        self._edges /= self._edges[-1]

    def draw(self, number: float) -> tuple[int, float]:
        """The part that holds a number, and how far along it the number lies."""
        number = min(number, math.nextafter(1, 0))
        part = int(np.searchsorted(self._edges, number, side="right")) - 1
        start, stop = self._edges[part : part + 2]
        return part, (number - start) / (stop - start)


class RandomWindowDataset(DOTAFolderDataset):
    """Square windows of a folder's images, each at a random place, size and turn.

    Small objects come in grids, each cell from another place, so that a step sees many of them.
    Its `pipeline` starts from a window's pixels and rotated boxes, and needs only to pack them.
    `GMIoURunner` chooses `window`, `scale` and `rotate` from the labels, unless they are given.

    Args:
        window: A window's side, in the network's pixels.
        scale: The network's pixels for each of the image's. Testing and prediction use it too.
        cell: The least side of a grid's cell. With None, a window is always of one place.
        windows_per_epoch: The dataset's length, over all ranks.
        near_objects: The share of cells that are placed at an object. The others lie anywhere.
        zoom: A cell's scale is `scale` times a factor between 1 / `zoom` and `zoom`.
        flip: Whether to mirror cells and turn them by quarter turns.
        rotate: The share of cells that are turned by any angle.
        turn_until: The share of the run after which cells are neither mirrored nor turned. The
            model then learns what turning hides, such as labels that all lie a pixel to one side.
        min_visible: An object of which a cell shows a smaller share is ignored.
        cache_gib: The most disk space for decoded images, for each rank.
    """

    def __init__(
        self,
        data_root: str,
        window: int,
        scale: float,
        cell: int | None = 64,
        windows_per_epoch: int = 4096,
        near_objects: float = 0.8,
        zoom: float = 1.35,
        flip: bool = True,
        rotate: float = 0.0,
        turn_until: float = 1.0,
        min_visible: float = 0.6,
        cache_gib: float = 32,
        **options: Any,
    ) -> None:
        check_count("window", window, 32, 4096)
        check_count("cell", window if cell is None else cell, 16, 4096)
        check_count("windows_per_epoch", windows_per_epoch, 1, 10**8)
        for name, value in dict(scale=scale, zoom=zoom).items():
            check_positive(name, value)
        shares = dict(near_objects=near_objects, rotate=rotate, min_visible=min_visible)
        for name, value in {**shares, "turn_until": turn_until}.items():
            if not 0 <= value <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {value}")
        if options.get("test_mode"):
            raise ValueError("random windows are for training: test on a DOTAFolderDataset")
        self.window, self.scale, self.windows_per_epoch = window, scale, windows_per_epoch
        self.near_objects, self.zoom, self.flip, self.rotate = near_objects, zoom, flip, rotate
        self.min_visible, self.cache_gib, self.cell = min_visible, cache_gib, cell
        # Shared, so that it reaches workers that outlive an epoch.
        self.turn_until, self._progress = turn_until, torch.zeros(()).share_memory_()
        super().__init__(data_root, **options)

    def set_progress(self, share: float) -> None:
        """Say how much of the run is done. `GMIoURunner` does."""
        self._progress.fill_(share)

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        super().full_init()
        items = [self.get_data_info(index) for index in range(super().__len__())]
        objects = [each for item in items for each in item["instances"]]
        self._boxes = least_rectangles(
            np.array([each["bbox"] for each in objects]).reshape(-1, 4, 2)
        )
        self._labels = np.array([each["bbox_label"] for each in objects], np.int64)
        self._ignored = np.array([each["ignore_flag"] for each in objects], bool)
        if self._ignored.all():
            raise GmiouError(f"{self.data_root} has no objects to train on")
        self._starts = np.cumsum([0, *(len(item["instances"]) for item in items)])
        self._paths = [Path(item["img_path"]) for item in items]
        self._shapes = np.array([(item["height"], item["width"]) for item in items])
        self._share_out()
        self._pixels = PixelStore(
            self._paths, self._shapes, min(self.scale, 1), self.cache_gib * 2**30, get_world_size()
        )

    def _share_out(self) -> None:
        """Give each object the finest grid whose cells hold it, and its chance of a cell."""
        # A class's chance goes with the root of its count, so that rare ones are seen more.
        counts = np.bincount(self._labels, ~self._ignored)
        chances = ~self._ignored / np.sqrt(counts.clip(1))[self._labels]
        rooms = (_ROOM * self.scale * self._boxes[:, 2:4].max(1)).clip(self.cell or self.window)
        grids = (self.window // rooms).clip(1).astype(int)
        anywhere = (1 - self.near_objects) * self._shapes.prod(1) / self._shapes.prod(1).sum()
        self._grids = np.unique(grids[chances > 0]).tolist()
        owned = [chances * (grids == grid) for grid in self._grids]
        self._grid_lots = _Lots(np.sum(owned, axis=1) / np.square(self._grids))
        # Of each grid: the objects, and then the images.
        self._cell_lots = [
            _Lots(np.hstack((self.near_objects * each / each.sum(), anywhere))) for each in owned
        ]

    def __len__(self) -> int:
        return self.windows_per_epoch

    def prepare_data(self, idx: int) -> Any:
        # Each index draws from its own part of [0, 1), so that an epoch covers the objects evenly.
        kind, rest = self._grid_lots.draw((idx % len(self) + np.random.random()) / len(self))
        grid, shape = self._grids[kind], (self.window, self.window)
        side, pixels, objects = self.window // grid, np.empty((*shape, 3), np.uint8), []
        pixels[grid * side :] = pixels[:, grid * side :] = PADDING
        for turn, place in enumerate(np.random.permutation(grid**2).tolist()):
            choice = self._cell_lots[kind].draw((turn + rest) / grid**2)[0]
            view, (y, x) = self._random_view(choice, side), np.multiply(divmod(place, grid), side)
            pixels[y : y + side, x : x + side] = self._cut(view)
            boxes, *others = self._objects(view, choice)
            objects.append((boxes + np.array([x, y, 0, 0, 0]), *others))
        boxes, labels, ignored = map(np.concatenate, zip(*objects, strict=True))
        return self.pipeline(
            dict(
                img=pixels,
                img_id=self._paths[view.image].stem,
                img_path=str(self._paths[view.image]),
                img_shape=shape,
                ori_shape=shape,
                scale_factor=(1.0, 1.0),
                flip=False,
                flip_direction=None,
                gt_bboxes=RotatedBoxes(torch.from_numpy(boxes).float(), clone=False),
                gt_bboxes_labels=labels,
                gt_ignore_flags=ignored,
            )
        )

    def _random_view(self, choice: int, side: int) -> _View:
        """Of the object `choice` or, beyond the last object, of any place in an image."""
        size, turn, any_angle, mirror = np.random.random(4)
        turning = self._progress.item() < self.turn_until
        flip, rotate = (self.flip, self.rotate) if turning else (False, 0)
        quarters = math.floor(4 * turn) / 4 if flip else 0
        angle = 2 * math.pi * (turn if any_angle < rotate else quarters)
        cos, sin, hand = math.cos(angle), math.sin(angle), -1 if flip and mirror < 0.5 else 1
        factor = self.scale * self.zoom ** (2 * size - 1)
        matrix = factor * np.array([(hand * cos, -sin), (hand * sin, cos)])
        if (image := choice - len(self._boxes)) >= 0:
            extent = self._shapes[image, ::-1]
            margin = np.minimum(side / self.scale / 4, extent / 2)
            return _View(image, np.random.uniform(margin, extent - margin), matrix, side)
        # The view holds all of the box, or else has it in the middle.
        box = self._boxes[choice]
        reach = np.abs((rectangle_corners(box[None])[0] - box[:2]) @ matrix.T).max(0)
        shift = np.maximum(side / 2 - reach, 0) * np.random.uniform(-1, 1, 2)
        image = int(np.searchsorted(self._starts, choice, side="right")) - 1
        return _View(image, box[:2] + shift @ matrix / factor**2, matrix, side)

    def _cut(self, view: _View) -> np.ndarray:
        inverse, half = np.linalg.inv(view.matrix), view.side / 2
        reach = half * np.abs(inverse).sum(1).max()
        pixels, origin, scale = self._pixels.around(view.image, view.centre, reach)
        centre = view.centre - origin
        # OpenCV counts from a pixel's centre, labels from its corner.
        first = (centre + inverse.sum(1) * (0.5 - half)) * scale - 0.5
        # It also takes no source of over 32,767 px a side.
        start = ((centre - reach) * scale - 2).clip(0, np.array(pixels.shape[1::-1]) - 1)
        (left, top), span = start.astype(int), int(2 * reach * scale) + 6
        return cv2.warpAffine(
            pixels[top : top + span, left : left + span],
            np.column_stack((inverse * scale, first - (left, top))),
            (view.side, view.side),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderValue=PADDING,
        )

    def _objects(self, view: _View, chosen: int) -> tuple[np.ndarray, ...]:
        """The boxes and labels of the objects that show in a view, and which are ignored."""
        image, centre, matrix, side = view
        rows = np.arange(*self._starts[image : image + 2])
        centres = (self._boxes[rows, :2] - centre) @ matrix.T
        sides = self._boxes[rows, 2:4] * math.hypot(*matrix[0])
        near = np.abs(centres).max(1) < side / 2 + np.hypot(*sides.T) / 2
        rows, angles = rows[near], self._boxes[rows[near], 4]
        x, y = matrix @ (np.cos(angles), np.sin(angles))
        boxes = np.column_stack((centres[near] + side / 2, sides[near], np.arctan2(y, x)))
        outlines, shown = rectangle_corners(boxes), np.ones(len(rows))
        if ((outlines < 0) | (outlines > side)).any():
            frames = np.tile([0.0, 0, side, side], (len(rows), 1))
            shown = areas(clip(outlines, frames)) / sides[near].prod(1)
        # The object that a view is placed at counts even if it is too large for any window.
        cut = (shown < self.min_visible - 1e-6) & (rows != chosen)
        kept = shown > 1e-6
        return boxes[kept], self._labels[rows[kept]], (self._ignored[rows] | cut)[kept]
