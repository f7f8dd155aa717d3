"""Pictures of a test: each image with its labels, beside itself with its detections."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine.dist import barrier
from mmengine.hooks import Hook

from gmiou_mmrotate import log
from gmiou_mmrotate.dota.images.regions import read_item
from gmiou_mmrotate.dota.visualize import draw_polygons
from gmiou_mmrotate.evaluation.samples import tested_detections
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.outputs import shelve, spare_inputs

_DRAWN_SCORE = 0.3


class PicturesHook(Hook):
    """Saves the pictures in `folder`, if one is given, and with `show` opens each for `seconds`."""

    def __init__(self, folder: str | None = None, show: bool = False, seconds: float = 2) -> None:
        self.folder, self.show, self.seconds = Path(folder) if folder else None, show, seconds

    def before_test(self, runner: Any) -> None:
        dataset = runner.test_dataloader.dataset
        self._meta = dataset.metainfo
        # From the data set itself, since a test's pipeline need not load the labels.
        items = map(dataset.get_data_info, range(len(dataset)))
        self._items = {item["img_path"]: item for item in items}
        if self.folder:
            images = list(map(Path, self._items))
            spare_inputs({path.parent for path in images}, [self.folder])
            names = {_name(path) for path in images}
            earlier = [path for path in self.folder.glob("*.png") if path.name in names]
            spare_inputs(images, earlier)
            if earlier and runner.rank == 0:
                log.inform(f"The earlier pictures are now in {shelve(self.folder, earlier)}")
            barrier()

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        for sample in outputs:
            picture, name = self._draw(sample), _name(Path(sample.img_path))
            if self.folder:
                write_atomically(self.folder / name, cv2.imencode(".png", picture)[1].data)
            if self.show:
                runner.visualizer.show(picture[..., ::-1], name, self.seconds)

    def _draw(self, sample: Any) -> np.ndarray:
        item, classes = self._items[sample.img_path], self._meta["classes"]
        image = read_item(item)
        found = tested_detections(sample.img_path, sample.pred_instances, self._meta)
        found = found.select(found.scores >= _DRAWN_SCORE)
        halves = [draw_polygons(image, found.polygons, found.class_ids, classes)]
        if self._meta.get("labelled", True):
            objects = [each for each in item.get("instances", ()) if len(each.get("bbox", ())) == 8]
            corners, ids = (np.array([o[key] for o in objects]) for key in ("bbox", "bbox_label"))
            halves.insert(0, draw_polygons(image, corners, ids, classes))
        return _side_by_side(halves)


def _name(image: Path) -> str:
    return f"{image.stem}.png"


def _side_by_side(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Their legends may differ in height."""
    height = max(map(len, pictures))
    return np.hstack([np.pad(p, ((0, height - len(p)), (0, 0), (0, 0)), "edge") for p in pictures])
