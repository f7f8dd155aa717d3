"""What a user takes from a work folder: the best weights, their scores, and the curves."""

import json
import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, broadcast_object_list, master_only
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop

from gmiou_mmrotate.checkpoints.format import read_checkpoint, write_checkpoint
from gmiou_mmrotate.engine.curves import plot_history
from gmiou_mmrotate.evaluation.metric import DOTASceneMetric
from gmiou_mmrotate.files import write_atomically

BEST, METRICS, HISTORY, CURVES = "best.pth", "metrics.json", "history.json", "curves.png"


def scene_metrics(loop: Any) -> list[DOTASceneMetric]:
    metrics = loop.evaluator.metrics if loop else []
    return [metric for metric in metrics if isinstance(metric, DOTASceneMetric)]


def main_scores(scores: Mapping[str, Any]) -> dict[str, float]:
    """The few to show, of our metric's or another's. The last one picks the best weights."""
    ours = [name for name in ("AP50", "AP50:95") if name in scores]
    return {name: scores[name] for name in ours or [n for n in scores if n.endswith("mAP")][:1]}


def _rank(report: Mapping[str, Any]) -> list[float]:
    return list(main_scores(report).values())[::-1]


def _basis(report: Mapping[str, Any]) -> tuple[Any, ...]:
    """What two scores must share if they are to be compared."""
    objects = {name: row["objects"] for name, row in report.get("per_class", {}).items()}
    return list(main_scores(report)), report.get("protocol"), report.get("scenes"), objects


class ResultsHook(Hook):
    """Keeps `best.pth` with its `metrics.json`, and `history.json` with its `curves.png`.

    `best` is the content of `metrics.json`. `best.pth` holds it too, so a kill cannot part them.
    """

    priority = "LOW"  # after `EMAHook` has put the training's weights back

    def __init__(self) -> None:
        self.best: dict[str, Any] = {}
        self.history: list[dict[str, Any]] = []
        self._steps = 0

    def before_train(self, runner: Any) -> None:
        self.folder = Path(runner.work_dir)
        self.unit = "epoch" if isinstance(runner.train_loop, EpochBasedTrainLoop) else "iter"
        barrier()  # Another rank may still be reading the `best.pth` that is about to move.
        if runner.rank == 0:
            self._take_over(runner)

    def _take_over(self, runner: Any) -> None:
        """Keep the results of this run's past, and move aside any others."""
        source, now = runner.resumed_from, getattr(runner, self.unit)
        if source and source.resolve().parent in runner.output_folders():
            if (self.folder / HISTORY).exists():
                rows = json.loads((self.folder / HISTORY).read_bytes())
                self.history = [row for row in rows if row[self.unit] <= now]
            if not (self.folder / BEST).exists():
                return
            best = read_checkpoint(self.folder / BEST, "meta").get("meta", {}).get("metrics")
            if best and best[self.unit] <= now:
                self.best = best
                return
        self._shelve(runner, BEST, METRICS, HISTORY, CURVES)

    def _shelve(self, runner: Any, *names: str) -> None:
        if paths := [self.folder / name for name in names if (self.folder / name).exists()]:
            runner.shelve(self.folder, paths)

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        self._steps += 1

    def after_train_epoch(self, runner: Any) -> None:
        self._note(runner, runner.epoch + (self.unit == "epoch"))

    @master_only
    def _note(self, runner: Any, epoch: int, **values: Any) -> None:
        """Add to the history's row for now, with the mean loss since the row before."""
        row = dict(epoch=epoch, iter=runner.iter, **values)
        losses = runner.message_hub.log_scalars.get("train/loss")
        if self._steps and losses and math.isfinite(loss := float(losses.mean(self._steps))):
            row["loss"] = loss
        self._steps = 0
        if self.history and self.history[-1][self.unit] == row[self.unit]:
            row = self.history.pop() | row
        self.history.append(row)
        _write_json(self.folder / HISTORY, self.history)

    @master_only
    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        numbers = {k: float(v) for k, v in (metrics or {}).items() if isinstance(v, Real)}
        scores = next((each.summary for each in scene_metrics(runner.val_loop)), numbers)
        self._consider(runner, scores)
        self._note(runner, runner.epoch, scores=main_scores(scores))
        if runner.iter < runner.max_iters:
            self._publish(runner)

    def _consider(self, runner: Any, scores: Mapping[str, Any]) -> None:
        """Make the present weights the best ones, unless those scored better on the same data."""
        if _rank(self.best) and _basis(self.best) != _basis(scores):
            self._shelve(runner, BEST, METRICS)
        elif _rank(scores) < _rank(self.best):
            return
        position = dict(epoch=runner.epoch, iter=runner.iter)
        self.best = {**scores, **position, "held_out": runner.training_scenes["held_out"]}
        checkpoint = runner.make_checkpoint({**position, "metrics": self.best})
        checkpoint["gmiou"]["threshold"] = scores.get("threshold")
        checkpoint.pop("ema_state_dict", None)
        write_checkpoint(checkpoint, self.folder / BEST)

    def after_train(self, runner: Any) -> None:
        # A run that was stopped in its last validation resumes with no step left to take.
        scored = [bool(self.history) and "scores" in self.history[-1] and bool(self.best)]
        broadcast_object_list(scored)
        if runner.val_loop and not (runner.has_stepped or scored[0]):
            runner.val_loop.run()
        if runner.rank == 0:
            if not (runner.val_loop and _rank(self.best)) and not self._is_present(runner):
                self._consider(runner, {})
            self._publish(runner)

    def _is_present(self, runner: Any) -> bool:
        return self.best.get(self.unit) == getattr(runner, self.unit)

    def _publish(self, runner: Any) -> None:
        # A metric that is told to write to the work folder keeps a metrics.json of its own there.
        taken = [m.out_dir.resolve() for m in scene_metrics(runner.val_loop) if m.out_dir]
        if self.folder.resolve() not in taken:
            _write_json(self.folder / METRICS, self.best)
        plot_history(self.history, self.unit, self.folder / CURVES)


def _write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2) + "\n")
