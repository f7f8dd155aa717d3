"""DOTA's score on whole scenes, as an MMEngine metric."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from gmiou_mmrotate.dota.detections import Detections, write_detections
from gmiou_mmrotate.dota.labels import Labels, read_label_folder
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.scoring import score
from gmiou_mmrotate.dota.submission import write_submission
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.functional.boxes import corners


def to_detections(image: str, classes: Sequence[str], found: Any) -> Detections:
    """One image's predicted `bboxes`, `scores` and `labels`."""
    labels, boxes = found["labels"].cpu(), found["bboxes"]
    polygons = corners(getattr(boxes, "tensor", boxes).cpu().double())
    columns = torch.zeros_like(labels), labels, found["scores"].cpu(), polygons
    return Detections([image], list(classes), *(column.numpy() for column in columns))


class DOTASceneMetric(BaseMetric):
    """Merges the tiles' detections and scores the scenes, with the code of `gmiou eval`.

    Args:
        labels: The folder of the scenes' own labels. A split by `gmiou split` brings them along;
            one by MMRotate does not.
        out_dir: Where to write `tiles/`, `scenes/`, and `metrics.json` or, for data with no
            labels, `submission.zip`.
        merge_iou: The threshold of the NMS across tiles.
        ap_rule: `"11-point"`, as DOTA's server has it, or `"area"`.
    """

    default_prefix = "dota"

    def __init__(
        self,
        labels: str | None = None,
        out_dir: str | None = None,
        merge_iou: float = 0.1,
        ap_rule: str = "11-point",
        prefix: str | None = None,
    ) -> None:
        # "gpu" gathers through the process group, so the ranks need no folder in common.
        super().__init__(collect_device="gpu", prefix=prefix)
        self.labels, self.merge_iou, self.ap_rule = labels, merge_iou, ap_rule
        self.out_dir = Path(out_dir) if out_dir else None
        self._scene_labels: dict[str, Labels] | None = None

    @property
    def dataset_meta(self) -> dict:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict) -> None:
        """A loop sets this when it is built, so whatever would fail later fails here."""
        self._dataset_meta = meta
        if folder := self.labels or meta.get("scene_labels"):
            self._scene_labels = read_label_folder(folder, meta["classes"])
        elif meta.get("labelled", True):
            raise GmiouError(
                "these tiles come without their scenes' labels: pass --labels DIR, or set the "
                "evaluator's labels to that labelTxt folder"
            )
        elif self.out_dir is None:
            raise GmiouError(
                "this data has no labels, so it has no mAP: validate on a labelled split, and run "
                "gmiou test on this one to write a submission"
            )
        else:
            print_log(f"No labels, so no mAP: writing {self.out_dir / 'submission.zip'}", "current")
        if self.out_dir:
            for name in ("tiles", "scenes"):
                (self.out_dir / name).mkdir(parents=True, exist_ok=True)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        classes = self.dataset_meta["classes"]
        for sample in data_samples:
            name = Path(sample["img_path"]).stem
            self.results.append(to_detections(name, classes, sample["pred_instances"]))

    def compute_metrics(self, results: list[Detections]) -> dict[str, float]:
        on_tiles = Detections.concatenate(results)
        if self.out_dir:
            write_detections(on_tiles, self.out_dir / "tiles")
        on_scenes = merge_tiles(on_tiles, self.merge_iou, scenes=self._scene_labels or ())
        if self.out_dir:
            write_detections(on_scenes, self.out_dir / "scenes")
        if self._scene_labels is None:
            if self.out_dir:
                zip_path = self.out_dir / "submission.zip"
                write_submission(on_scenes, zip_path, scenes=set(on_scenes.images))
            return {}
        # A label folder may cover more scenes than were tested.
        tested = set(on_scenes.images)
        labels = {name: image for name, image in self._scene_labels.items() if name in tested}
        scores = score(on_scenes, labels, self.ap_rule)
        print_log(f"\n{scores.table()}", "current")
        summary = scores.to_json()
        if self.out_dir:
            write_atomically(self.out_dir / "metrics.json", json.dumps(summary, indent=2) + "\n")
        return {
            "mAP": summary["AP50"],
            **{key: summary[key] for key in ("AP50", "AP75", "AP50:95")},
        }
