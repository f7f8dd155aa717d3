"""Training on random windows of images of any size."""

import math
from collections.abc import Iterator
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


class _Views(NamedTuple):
    """Squares of `side` px. In square `i`, a point `p` of `images[i]` is at
    `matrices[i] @ (p - centres[i])` from the middle. Each matrix magnifies by `factors[i]`."""

    images: np.ndarray
    centres: np.ndarray
    matrices: np.ndarray
    factors: np.ndarray
    side: int


class _Lots:
    """[0, 1) cut into parts that are as wide as their chances."""

    def __init__(self, chances: np.ndarray) -> None:
        self._edges = np.cumsum([0, *chances])
        self._edges /= self._edges[-1]

    def draw(self, numbers: Any) -> tuple[Any, Any]:
        """The part that holds each number, and how far along it the number lies."""
        numbers = np.minimum(numbers, math.nextafter(1, 0))
        parts = self._edges.searchsorted(numbers, side="right") - 1
        starts = self._edges[parts]
        return parts, (numbers - starts) / (self._edges[parts + 1] - starts)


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
        side, pixels = self.window // grid, np.empty((*shape, 3), np.uint8)
        pixels[grid * side :] = pixels[:, grid * side :] = PADDING
        places = side * np.column_stack(divmod(np.random.permutation(grid**2), grid)[::-1])
        choices = self._cell_lots[kind].draw((np.arange(grid**2) + rest) / grid**2)[0]
        views = self._random_views(choices, side)
        for (x, y), cell in zip(places.tolist(), self._cut(views), strict=True):
            pixels[y : y + side, x : x + side] = cell
        cells, boxes, labels, ignored = self._objects(views, choices)
        boxes[:, :2] += places[cells]
        path = self._paths[views.images[-1]]
        return self.pipeline(
            dict(
                img=pixels,
                img_id=path.stem,
                img_path=str(path),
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

    def _random_views(self, choices: np.ndarray, side: int) -> _Views:
        """Of the objects `choices` or, beyond the last object, of any place in an image."""
        draws = np.random.random((len(choices), 6))
        (size, turn, any_angle, mirror), where = draws.T[:4], draws[:, 4:]
        turning = self._progress.item() < self.turn_until
        flip, rotate = (self.flip, self.rotate) if turning else (False, 0)
        angles = 2 * math.pi * np.where(any_angle < rotate, turn, flip * np.floor(4 * turn) / 4)
        factors, hand = self.scale * self.zoom ** (2 * size - 1), 1 - 2 * flip * (mirror < 0.5)
        cos, sin = factors * np.cos(angles), factors * np.sin(angles)
        matrices = np.array([hand * cos, -sin, hand * sin, cos]).T.reshape(-1, 2, 2)

        count = len(self._boxes)
        at_object, owners = choices < count, self._starts.searchsorted(choices, side="right") - 1
        images = np.where(at_object, owners, choices - count)
        extents = self._shapes[images, ::-1]
        margins = np.minimum(side / self.scale / 4, extents / 2)
        anywhere = margins + where * (extents - 2 * margins)
        # A view holds all of its box, or else has it in the middle.
        boxes = self._boxes[np.minimum(choices, count - 1)]
        reach = np.abs((rectangle_corners(boxes) - boxes[:, None, :2]) @ matrices.swapaxes(1, 2))
        shifts = np.maximum(side / 2 - reach.max(1), 0) * (2 * where - 1)
        near = boxes[:, :2] + (shifts[:, None] @ matrices)[:, 0] / factors[:, None] ** 2
        return _Views(images, np.where(at_object[:, None], near, anywhere), matrices, factors, side)

    def _cut(self, views: _Views) -> Iterator[np.ndarray]:
        inverses = views.matrices.swapaxes(1, 2) / views.factors[:, None, None] ** 2
        reaches = views.side / 2 * np.abs(inverses[:, 0]).sum(1)
        # OpenCV counts from a pixel's centre, labels from its corner.
        firsts = views.centres + inverses.sum(2) * (1 - views.side) / 2
        cells = views.images.tolist(), views.centres, reaches.tolist(), inverses, firsts
        for image, centre, reach, inverse, first in zip(*cells, strict=True):
            pixels, origin, scale = self._pixels.around(image, centre, reach)
            # It also takes no source of over 32,767 px a side.
            x, y = ((centre - origin - reach) * scale - 2).tolist()
            left = int(min(max(x, 0), pixels.shape[1] - 1))
            top, span = int(min(max(y, 0), len(pixels) - 1)), int(2 * reach * scale) + 6
            shift = (first - origin) * scale - (left + 0.5, top + 0.5)
            yield cv2.warpAffine(
                pixels[top : top + span, left : left + span],
                np.concatenate((inverse * scale, shift[:, None]), axis=1),
                (views.side, views.side),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderValue=PADDING,
            )

    def _objects(self, views: _Views, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of each object that shows: its view, its box there, its label, and if it is ignored."""
        starts, side = self._starts[views.images], views.side
        counts = self._starts[views.images + 1] - starts
        cells = np.arange(len(counts)).repeat(counts)
        rows = np.arange(len(cells)) + (starts - counts.cumsum() + counts)[cells]
        boxes, matrices = self._boxes[rows], views.matrices[cells]
        centres = np.einsum("nij,nj->ni", matrices, boxes[:, :2] - views.centres[cells])
        sides = boxes[:, 2:4] * views.factors[cells, None]
        near = np.maximum(*np.abs(centres.T)) < side / 2 + np.hypot(*sides.T) / 2
        cells, rows, sides, angles = cells[near], rows[near], sides[near], boxes[near, 4]
        x, y = np.einsum("nij,jn->in", matrices[near], (np.cos(angles), np.sin(angles)))
        boxes = np.column_stack((centres[near] + side / 2, sides, np.arctan2(y, x)))
        outlines, shown = rectangle_corners(boxes), np.ones(len(rows))
        if (out := ((outlines < 0) | (outlines > side)).any((1, 2))).any():
            frames = np.tile([0.0, 0, side, side], (out.sum(), 1))
            shown[out] = areas(clip(outlines[out], frames)) / sides[out].prod(1)
        # The object that a view is placed at counts even if it is too large for any window.
        cut = (shown < self.min_visible - 1e-6) & (rows != chosen[cells])
        kept = shown > 1e-6
        return cells[kept], boxes[kept], self._labels[rows[kept]], (self._ignored[rows] | cut)[kept]
