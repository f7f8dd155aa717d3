"""DOTA's score on whole scenes, as an MMEngine metric."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from gmiou_mmrotate.dota.bands import Bands
from gmiou_mmrotate.dota.detections import Detections, class_files, write_detections
from gmiou_mmrotate.dota.labels import Labels, read_label_folder
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.scoring import Comparison, Scores, compare
from gmiou_mmrotate.dota.scoring.mistake_pictures import draw_mistakes, earlier_pictures
from gmiou_mmrotate.dota.scoring.mistakes import WORST_SCENES
from gmiou_mmrotate.dota.submission import write_submission
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.evaluation.samples import source_of, tested_detections
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.outputs import Stage

_TILES, _SCENES, _SCORES, _SUBMISSION = "tiles", "scenes", "metrics.json", "submission.zip"
_MISTAKES = "mistakes"


class DOTASceneMetric(BaseMetric):
    """Merges the tiles' detections and scores the scenes, with the code of `gmiou eval`.

    Args:
        labels: The folder of the scenes' own labels. A split by `gmiou split` brings them along;
            one by MMRotate does not.
        out_dir: Where to write `tiles/`, `scenes/`, `metrics.json` and `mistakes/` or, for data
            with no labels, `submission.zip`. Earlier results that differ move to `before_TIME/`.
        merge_iou: The threshold of the NMS across tiles.
        ap_rule: `"11-point"`, as DOTA's server has it, or `"area"`.
        count_difficult: Count difficult objects like any other, as DOTA v1.5 and v2.0 do.
        worst_scenes: How many scenes to draw in `mistakes/`. The default is 10.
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
        worst_scenes: int | None = None,
    ) -> None:
        # "gpu" gathers through the process group, so the ranks need no folder in common.
        super().__init__(collect_device="gpu", prefix=prefix)
        self.labels, self.merge_iou, self.ap_rule = labels, merge_iou, ap_rule
        self.count_difficult = count_difficult
        self.out_dir = Path(out_dir) if out_dir else None
        self.worst_scenes = WORST_SCENES if worst_scenes is None else worst_scenes
        if not isinstance(self.worst_scenes, int) or self.worst_scenes < 0:
            raise GmiouError(f"worst_scenes must be a whole number from 0, not {worst_scenes!r}")
        if worst_scenes and not out_dir:
            raise GmiouError("worst_scenes needs a folder for its pictures: set out_dir as well")
        self._scene_labels: dict[str, Labels] | None = None
        self.summary: dict[str, Any] = {}  # the last scores in full, on the first rank

    @property
    def dataset_meta(self) -> dict:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: dict) -> None:
        """A loop sets this when it is built, so whatever would fail later fails here."""
        self._dataset_meta = meta
        if folder := self.labels or meta.get("scene_labels"):
            found = read_label_folder(folder, meta["classes"])
            if not (wanted := found.keys() & (meta.get("scenes") or found)):
                raise GmiouError(f"{folder} has no labels for {some_of(meta['scenes'])}")
            self._scene_labels = {name: found[name] for name in found if name in wanted}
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
            path, found = sample["img_path"], sample["pred_instances"]
            self.results.append((path, tested_detections(path, found, self.dataset_meta)))

    def compute_metrics(self, results: list[tuple[str, Detections]]) -> dict[str, float]:
        on_tiles = Detections.concatenate(found for _, found in results)
        cut = {Path(path).stem for path in self.dataset_meta.get("regions", ())}
        unsplit = () if self.dataset_meta.get("tiled", True) else set(on_tiles.images) - cut
        on_scenes = merge_tiles(on_tiles, self.merge_iou, scenes=self._scene_labels or unsplit)
        if self.out_dir:
            images = dict(self._source(path) for path, _ in results)
            scores = self._save(on_tiles, on_scenes, images, self.out_dir)
        else:
            scores = self._score(on_scenes)[0] if self._scene_labels else None
        if not scores:
            return {}
        summary = self.summary = scores.to_json()
        metrics = {"mAP": summary["AP50"]}
        metrics |= {key: summary[key] for key in ("AP50", "AP75", "AP50:95")}
        if summary["threshold"] is not None:
            metrics |= {"F1": summary["F1"], "F1_threshold": summary["threshold"]}
        return metrics

    def _source(self, path: str) -> tuple[Path, Bands]:
        file, bands, _ = source_of(path, self.dataset_meta)
        return Path(file), bands

    def _score(self, on_scenes: Detections) -> tuple[Scores, Comparison]:
        labels = self._scene_labels or {}
        comparison = compare(on_scenes, labels, count_difficult=self.count_difficult)
        scores = comparison.scores(self.ap_rule)
        if lost := [name for name in self.dataset_meta.get("failed", ()) if name not in labels]:
            note = f"Not scored: {some_of(lost)}, which failed to split and left no labels."
            scores = replace(scores, notes=[*scores.notes, note])
        print_log(f"\n{scores.table()}", "current")
        return scores, comparison

    def _save(
        self, on_tiles: Detections, on_scenes: Detections, images: dict[Path, Bands], out: Path
    ) -> Scores | None:
        folders = filter(Path.is_dir, (out / _TILES, out / _SCENES))
        earlier = [path for folder in folders for path in class_files(folder)]
        earlier += [out / _SCORES, out / _SUBMISSION, *earlier_pictures(out / _MISTAKES)]
        scores, notes = None, []
        with Stage(out, "test") as stage:
            write_detections(on_tiles, stage.path / _TILES)
            write_detections(on_scenes, stage.path / _SCENES)
            try:
                if self._scene_labels:
                    scores, comparison = self._score(on_scenes)
                    text = json.dumps(scores.to_json(), indent=2) + "\n"
                    write_atomically(stage.path / _SCORES, text)
                    threshold, folder = scores.best_f1()["threshold"], stage.path / _MISTAKES
                    notes = draw_mistakes(comparison, threshold, images, folder, self.worst_scenes)
                    if folder.exists():
                        notes.append(f"The worst scenes are drawn in {out / _MISTAKES}")
                else:
                    scenes = set(on_scenes.images)
                    write_submission(on_scenes, stage.path / _SUBMISSION, scenes=scenes)
            except GmiouError:
                stage.replace(earlier)  # A fault in the labels or names spares the detections.
                raise
            stage.replace(earlier)
        with suppress(OSError):
            (out / _MISTAKES).rmdir()  # if it is empty now
        for note in notes + stage.notes():
            print_log(note, "current")
        return scores
