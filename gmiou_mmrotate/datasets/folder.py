"""A folder of images and DOTA labels as an MMEngine dataset."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from gmiou_mmrotate.datasets.classes import check_classes, folder_classes
from gmiou_mmrotate.datasets.transforms import LoadScene
from gmiou_mmrotate.dota.folders import DataFolder, open_folder
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.labels import read_labels
from gmiou_mmrotate.dota.tiles import parse_tile_name
from gmiou_mmrotate.errors import GmiouError

MAX_SHRINK = 2


class DOTAFolderDataset(BaseDataset):
    """Tiles from `gmiou split` or MMRotate's splitter, or whole images beside `labelTxt/`.

    Args:
        data_root: The folder that holds `images/`.
        metainfo: `dict(classes=(...))`. Without it the classes come from the labels.
        diff_thr: Objects of a greater difficulty count as neither positive nor negative.
            Difficult ones have 1, and those that a tile truncates have 2.
    """

    def __init__(
        self, data_root: str, metainfo: dict | None = None, diff_thr: int = 2, **options: Any
    ) -> None:
        metainfo = dict(metainfo or {})
        classes = metainfo.get("classes") or folder_classes(data_root)
        self.diff_thr = diff_thr
        metainfo["classes"] = check_classes(classes, "metainfo.classes")
        super().__init__(data_root=str(data_root), metainfo=metainfo, **options)

    @cached_property
    def folder(self) -> DataFolder:
        return open_folder(self.data_root)

    @cached_property
    def tile_sizes(self) -> set[int] | None:
        """None unless every image is a tile whose name gives its size."""
        sizes = [parse_tile_name(name).size for name in self.folder.images]
        return set(filter(None, sizes)) if all(sizes) else None

    @cached_property
    def longest_image(self) -> tuple[int, Path]:
        def long_side(path: Path) -> int:
            with open_scene(path) as scene:
                return max(scene.width, scene.height)

        return max((long_side(path), path) for path in self.folder.images.values())

    def load_data_list(self) -> list[dict]:
        folder, classes = self.folder, self._metainfo["classes"]
        if self.test_mode:
            # For the metric, which scores whole scenes and not the tiles that it is shown.
            self._metainfo["labelled"] = bool(folder.labels)
            self._metainfo["scene_labels"] = folder.scene_labels and str(folder.scene_labels)
        elif not folder.labels:
            raise GmiouError(f"{self.data_root} has no labels to train on")
        self._refuse_to_shrink_scenes()
        items: list[dict] = [
            dict(img_id=name, img_path=str(path), instances=[])
            for name, path in folder.images.items()
        ]
        class_ids, dropped = {name: index for index, name in enumerate(classes)}, 0
        for item, path in zip(items, folder.labels.values(), strict=False):
            labels = read_labels(path, classes)
            dropped += labels.dropped
            corners, levels = labels.polygons.reshape(-1, 8).tolist(), labels.difficulty.tolist()
            item["instances"] = [
                dict(bbox=box, bbox_label=class_ids[name], ignore_flag=level > self.diff_thr)
                for box, name, level in zip(corners, labels.names, levels, strict=True)
            ]
        notes = folder.warnings() + [f"left out, boxes with no area: {dropped}"] * bool(dropped)
        for note in notes:
            print_log(f"{self.data_root}: {note}", "current", logging.WARNING)
        return items

    def filter_data(self) -> list[dict]:
        if self.test_mode or not (self.filter_cfg or {}).get("filter_empty_gt"):
            return self.data_list
        if not (items := [item for item in self.data_list if item["instances"]]):
            raise GmiouError(f"{self.data_root} has no objects to train on")
        return items

    def _refuse_to_shrink_scenes(self) -> None:
        size = next((t.size for t in self.pipeline.transforms if isinstance(t, LoadScene)), None)
        if size and not self.tile_sizes:
            refuse_to_shrink(*self.longest_image, size)


def refuse_to_shrink(side: int, path: Path, size: int) -> None:
    """A whole scene squeezed into one input would lose its small objects without a word."""
    if side > MAX_SHRINK * size:
        raise GmiouError(
            f"{path} is {side} px long and would be shrunk to {size}: cut the images into "
            f"tiles with gmiou split --size {size}, or pass a larger --size"
        )


def training_scale(dataset: Any, input_size: int) -> tuple[int, bool]:
    """The `tile_size` and `tiled` of a checkpoint's `Description`."""
    while not isinstance(dataset, DOTAFolderDataset):
        if not hasattr(dataset, "dataset") and not hasattr(dataset, "datasets"):
            return input_size, True
        dataset = dataset.dataset if hasattr(dataset, "dataset") else dataset.datasets[0]
    if dataset.tile_sizes:
        return min(dataset.tile_sizes, key=lambda size: abs(size - input_size)), True
    return dataset.longest_image[0], False
