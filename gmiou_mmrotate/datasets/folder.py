"""A folder of images and DOTA labels as an MMEngine dataset."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from gmiou_mmrotate.datasets.classes import check_classes, folder_classes
from gmiou_mmrotate.datasets.scenes import only_scenes, scene_names
from gmiou_mmrotate.datasets.transforms import LoadScene
from gmiou_mmrotate.dota.bands import AUTOMATIC
from gmiou_mmrotate.dota.folders import DataFolder, open_folder
from gmiou_mmrotate.dota.framing import (
    MAX_SHRINK,
    Framing,
    image_shape,
    nearest,
    refuse_to_shrink,
    require_same_bands,
)
from gmiou_mmrotate.dota.labels import Labels, read_labels
from gmiou_mmrotate.dota.split.visible_parts import unlabelled_parts
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.dota.tiles import parse_tile_name, tile_name, windows
from gmiou_mmrotate.errors import GmiouError


class DOTAFolderDataset(BaseDataset):
    """Tiles from `gmiou split` or MMRotate's splitter, or whole images beside `labelTxt/`.

    In training, an object that a tile cuts and has no label for is an ignored instance.

    Args:
        data_root: The folder that holds `images/`.
        metainfo: `dict(classes=(...))`. Without it the classes come from the labels.
        diff_thr: Objects of a greater difficulty are ignored in training. Difficult ones have 1,
            and those that a tile truncates have 2.
        trained: The training's `Framing` as a dict, which `gmiou train` and `test` fill in. The
            images are then shown at its scale and with its bands.
        scenes: The names of the only scenes to use, with all their tiles. Only they are scored.
        held_out: The names of scenes to leave out of training, with all their tiles.
    """

    def __init__(
        self,
        data_root: str,
        metainfo: dict | None = None,
        diff_thr: int = 2,
        trained: dict | None = None,
        scenes: Sequence[str] | None = None,
        held_out: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        if held_out and options.get("test_mode"):
            raise GmiouError("held_out is for training: list the scenes to score as scenes")
        self.scenes, self.held_out = scenes, held_out
        metainfo = dict(metainfo or {})
        classes = metainfo.get("classes") or folder_classes(data_root)
        self.diff_thr = diff_thr
        self._trained = Framing.from_dict(trained) if trained else None
        metainfo["classes"] = check_classes(classes, "metainfo.classes")
        super().__init__(data_root=str(data_root), metainfo=metainfo, **options)

    @cached_property
    def folder(self) -> DataFolder:
        return open_scenes(self.data_root, self.scenes, self.held_out)

    def get_cat_ids(self, idx: int) -> list[int]:
        instances = self.get_data_info(idx)["instances"]
        return [instance["bbox_label"] for instance in instances if not instance["ignore_flag"]]

    def load_data_list(self) -> list[dict]:
        folder, classes = self.folder, self._metainfo["classes"]
        if self.test_mode:
            # For the metric, which scores whole scenes and not the tiles that it is shown.
            self._metainfo["labelled"] = bool(folder.labels)
            self._metainfo["scene_labels"] = folder.scene_labels and str(folder.scene_labels)
            self._metainfo["scenes"] = self.scenes
        elif not folder.labels:
            raise GmiouError(f"{self.data_root} has no labels to train on")
        items = self._images()
        if self.test_mode:
            bands = {item["img_path"]: item["bands"] for item in items if "bands" in item}
            bands = {path: chosen for path, chosen in bands.items() if chosen != AUTOMATIC}
            self._metainfo.update(tiled=bool(folder.tile_sizes), failed=folder.failed, bands=bands)
        class_ids = {name.casefold(): index for index, name in enumerate(classes)}
        labels = {name: read_labels(path, classes) for name, path in folder.labels.items()}
        training_on_tiles = folder.tile_sizes and not self.test_mode
        parts = unlabelled_parts(labels, folder.scene_labels) if training_on_tiles else {}
        for item, (name, objects) in zip(items, labels.items(), strict=False):
            item["instances"] = _instances(objects, class_ids, self.diff_thr)
            item["has_labels"] = bool(objects.names)
            if name in parts:
                item["instances"] += _instances(parts[name], class_ids, diff_thr=-1)
        dropped = sum(objects.dropped for objects in labels.values())
        notes = folder.warnings() + [f"left out, boxes with no area: {dropped}"] * bool(dropped)
        for note in notes:
            print_log(f"{self.data_root}: {note}", "current", logging.WARNING)
        items = [tile for item in items for tile in self._tiles(item)]
        if self.test_mode:
            cut = [item for item in items if "region" in item]
            self._metainfo["regions"] = {t["img_path"]: (t["scene_path"], t["region"]) for t in cut}
        return items

    def _tiles(self, item: dict) -> list[dict]:
        """The image itself or, if it is far larger than the model's tiles, those of `predict`."""
        trained, path = self._trained, Path(item["img_path"])
        if self.folder.tile_sizes or not (trained and "side" in item):
            return [item]
        if _long_side(item) <= MAX_SHRINK * trained.tile_size:
            return [item]
        tiles, objects = [], item["instances"]
        outlines = np.reshape([each["bbox"] for each in objects], (-1, 4, 2))
        for window in windows(item["width"], item["height"], trained.tile_size, trained.overlap):
            (x, y, size), name = window, tile_name(path.stem, window)
            width, height = min(size, item["width"] - x), min(size, item["height"] - y)
            moved = outlines - (x, y)
            seen = np.flatnonzero(((moved.max(1) > 0) & (moved.min(1) < size)).all(1))
            shown = [{**objects[row], "bbox": moved[row].ravel().tolist()} for row in seen]
            part = dict(scene_path=str(path), region=(x, y, width, height), instances=shown)
            # The metric places a tile by the name of its file.
            place = dict(img_id=name, img_path=str(path.with_stem(name)))
            tiles.append(item | part | place | dict(width=width, height=height))
        return tiles

    def filter_data(self) -> list[dict]:
        if self.test_mode or not (self.filter_cfg or {}).get("filter_empty_gt"):
            return self.data_list
        if not (items := [item for item in self.data_list if item["has_labels"]]):
            raise GmiouError(f"{self.data_root} has no objects to train on")
        return items

    def _images(self) -> list[dict]:
        """An item for each image, with the `side` and `bands` that `LoadScene` reads it by."""
        folder, trained, items = self.folder, self._trained, []
        if trained:
            require_same_bands(self.data_root, trained)
        for name, path in folder.images.items():
            tile = parse_tile_name(name).size if folder.tile_sizes else None
            height, width = (tile, tile) if tile else image_shape(path)
            item = dict(img_id=name, img_path=str(path), height=height, width=width, instances=[])
            if trained and not folder.tile_sizes:
                item["bands"] = trained.bands_for(path)
            items.append(item)
        size = next((t.size for t in self.pipeline.transforms if isinstance(t, LoadScene)), None)
        if size:
            # Another size than the training's is a request for another scale.
            followed = trained if trained and trained.input_size == size else None
            (self._scale_tiles if folder.tile_sizes else self._scale_scenes)(items, size, followed)
        return items

    def _scale_tiles(self, items: list[dict], size: int, trained: Framing | None) -> None:
        tile_size = nearest(self.folder.tile_sizes, trained.tile_size if trained else size)
        if not trained:
            refuse_to_shrink(self.data_root, tile_size, size, tiled=True)
        longest = max(map(_long_side, items))
        for item in items:
            # A tile that was cut short at its scene's edge keeps the scale of the others.
            whole = parse_tile_name(item["img_id"]).size or longest
            item["side"] = whole * trained.tile_size / tile_size if trained else whole

    def _scale_scenes(self, items: list[dict], size: int, trained: Framing | None) -> None:
        longest = max(items, key=_long_side)
        if not (trained and trained.tiled):
            refuse_to_shrink(longest["img_path"], _long_side(longest), size, tiled=False)
        else:
            for item in items:
                item["side"] = trained.tile_size


def open_scenes(
    root: str | Path, scenes: Sequence[str] | None, held_out: Sequence[str] | None
) -> DataFolder:
    """What a `DOTAFolderDataset` with these options uses of its folder."""
    folder = open_folder(root)
    if scenes is None and not held_out:
        return folder
    present = scene_names(folder)
    if absent := sorted(map(str, {*(scenes or ()), *(held_out or ())} - present)):
        raise GmiouError(f"{root} has no scene named {some_of(absent)}")
    if not (wanted := set(present if scenes is None else scenes) - set(held_out or ())):
        raise GmiouError(f"{root}: the dataset's scenes and held_out leave no scene")
    return only_scenes(folder, wanted)


def _instances(labels: Labels, class_ids: dict[str, int], diff_thr: int) -> list[dict]:
    corners, levels = labels.polygons.reshape(-1, 8).tolist(), labels.difficulty.tolist()
    return [
        dict(bbox=box, bbox_label=class_ids[name], ignore_flag=level > diff_thr)
        for box, name, level in zip(corners, map(str.casefold, labels.names), levels, strict=True)
        if name in class_ids
    ]


def _long_side(item: dict) -> int:
    return max(item["height"], item["width"])
