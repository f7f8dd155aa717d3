"""DOTA's score on whole scenes, as an MMEngine metric."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from gmiou_mmrotate.dota.detections import Detections, class_files, write_detections
from gmiou_mmrotate.dota.labels import Labels, read_label_folder
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.scoring import Scores, score
from gmiou_mmrotate.dota.submission import write_submission
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.evaluation.samples import tested_detections
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.outputs import Stage

_TILES, _SCENES, _SCORES, _SUBMISSION = "tiles", "scenes", "metrics.json", "submission.zip"


class DOTASceneMetric(BaseMetric):
    """Merges the tiles' detections and scores the scenes, with the code of `gmiou eval`.

    Args:
        labels: The folder of the scenes' own labels. A split by `gmiou split` brings them along;
            one by MMRotate does not.
        out_dir: Where to write `tiles/`, `scenes/`, and `metrics.json` or, for data with no
            labels, `submission.zip`. Earlier results that differ move to `before_TIME/` in it.
        merge_iou: The threshold of the NMS across tiles.
        ap_rule: `"11-point"`, as DOTA's server has it, or `"area"`.
        count_difficult: Count difficult objects like any other, as DOTA v1.5 and v2.0 do.
    """

    default_prefix = "dota"

    def __init__(
        self,
        labels: str | None = None,
        out_dir: str | None = None,
        merge_iou: float = 0.1,
        ap_rule: str = "11-point",
        prefix: str | None = None,
        count_difficult: bool = False,
    ) -> None:
        # "gpu" gathers through the process group, so the ranks need no folder in common.
        super().__init__(collect_device="gpu", prefix=prefix)
        self.labels, self.merge_iou, self.ap_rule = labels, merge_iou, ap_rule
        self.count_difficult = count_difficult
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
            print_log(f"No labels, so no mAP: writing {self.out_dir / _SUBMISSION}", "current")
        if self.out_dir:
            self.out_dir.mkdir(parents=True, exist_ok=True)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            self.results.append(tested_detections(sample["img_path"], found, self.dataset_meta))

    def compute_metrics(self, results: list[Detections]) -> dict[str, float]:
        on_tiles = Detections.concatenate(results)
        cut = {Path(path).stem for path in self.dataset_meta.get("regions", ())}
        unsplit = () if self.dataset_meta.get("tiled", True) else set(on_tiles.images) - cut
        on_scenes = merge_tiles(on_tiles, self.merge_iou, scenes=self._scene_labels or unsplit)
        if self.out_dir:
            scores = self._save(on_tiles, on_scenes, self.out_dir)
        else:
            scores = self._score(on_scenes)
        if not scores:
            return {}
        summary = scores.to_json()
        metrics = {"mAP": summary["AP50"]}
        metrics |= {key: summary[key] for key in ("AP50", "AP75", "AP50:95")}
        if summary["threshold"] is not None:
            metrics |= {"F1": summary["F1"], "F1_threshold": summary["threshold"]}
        return metrics

    def _score(self, on_scenes: Detections) -> Scores | None:
        if not (labels := self._scene_labels):
            return None
        scores = score(on_scenes, labels, self.ap_rule, count_difficult=self.count_difficult)
        if lost := [name for name in self.dataset_meta.get("failed", ()) if name not in labels]:
            note = f"Not scored: {some_of(lost)}, which failed to split and left no labels."
            scores = replace(scores, notes=[*scores.notes, note])
        print_log(f"\n{scores.table()}", "current")
        return scores

    def _save(self, on_tiles: Detections, on_scenes: Detections, out: Path) -> Scores | None:
        folders = filter(Path.is_dir, (out / _TILES, out / _SCENES))
        earlier = [path for folder in folders for path in class_files(folder)]
        earlier += [out / _SCORES, out / _SUBMISSION]
        with Stage(out, "test") as stage:
            write_detections(on_tiles, stage.path / _TILES)
            write_detections(on_scenes, stage.path / _SCENES)
            try:
                if scores := self._score(on_scenes):
                    text = json.dumps(scores.to_json(), indent=2) + "\n"
                    write_atomically(stage.path / _SCORES, text)
                else:
                    scenes = set(on_scenes.images)
                    write_submission(on_scenes, stage.path / _SUBMISSION, scenes=scenes)
            except GmiouError:
                stage.replace(earlier)  # A fault in the labels or names spares the detections.
                raise
            stage.replace(earlier)
        for note in stage.notes():
            print_log(note, "current")
        return scores
