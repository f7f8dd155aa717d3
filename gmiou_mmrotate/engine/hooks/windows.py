"""Telling random windows how far the run has come."""

from collections.abc import Iterator
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop

from gmiou_mmrotate.datasets.windows import RandomWindowDataset


def _window_datasets(dataset: Any) -> Iterator[RandomWindowDataset]:
    if isinstance(dataset, RandomWindowDataset):
        yield dataset
    # MMEngine's wrappers hold one dataset or several.
    for inner in (*getattr(dataset, "datasets", ()), getattr(dataset, "dataset", None)):
        if inner is not None:
            yield from _window_datasets(inner)


class WindowStageHook(Hook):
    def before_train_epoch(self, runner: Any) -> None:
        if isinstance(runner.train_loop, EpochBasedTrainLoop):
            # Between epochs no worker is reading ahead, so a seed still gives one result.
            self._tell(runner, (runner.epoch + 0.5) / runner.max_epochs)

    def after_train_iter(self, runner: Any, *step: Any, **results: Any) -> None:
        if not isinstance(runner.train_loop, EpochBasedTrainLoop):
            self._tell(runner, (runner.iter + 1) / runner.max_iters)

    def _tell(self, runner: Any, progress: float) -> None:
        for dataset in _window_datasets(runner.train_dataloader.dataset):
            dataset.set_progress(progress)
