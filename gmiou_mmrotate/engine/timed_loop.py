"""Training for a time, in place of a number of steps."""

import math
import warnings
from collections.abc import Iterator
from time import monotonic
from typing import Any

import torch
from mmengine.hooks import CheckpointHook
from mmengine.optim import LinearParamScheduler
from mmengine.runner import EpochBasedTrainLoop

from gmiou_mmrotate.errors import GmiouError

_LONGEST_WARM_UP = 0.1  # of the time


class TimedTrainLoop(EpochBasedTrainLoop):
    """Fits the config's whole schedule into `minutes`.

    The epochs share the time, and each takes as many steps as fit. `iter` is how far the clock has
    come in the config's own steps, so schedulers, checkpoints and resuming work as they do without
    it. A warm-up counts true steps. The last validation comes after the time.
    """

    _epoch: int
    _iter: int

    def __init__(self, runner: Any, dataloader: Any, minutes: float, **options: Any) -> None:
        if not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
            raise GmiouError(f"the minutes must be a number above 0, not {minutes}")
        if any(isinstance(hook, CheckpointHook) and not hook.by_epoch for hook in runner.hooks):
            raise GmiouError("--minutes needs checkpoints by epoch: set the hook's by_epoch=True")
        super().__init__(runner, dataloader, **options)
        self.minutes, self.steps = minutes, 0
        # On the host, so that reading the clock never waits for a GPU.
        self._ranks: Any = (
            torch.distributed.new_group(backend="gloo") if runner.distributed else None
        )

    def _now(self) -> float:
        """Rank 0's time, so that all ranks take the same steps at the same rates."""
        now = torch.tensor(monotonic(), dtype=torch.float64)
        if self._ranks is not None:
            torch.distributed.broadcast(now, 0, self._ranks)
        return now.item()

    def run(self) -> torch.nn.Module:
        runner, start, validation = self.runner, self._now(), 0.0
        end = start + 60 * self.minutes * (1 - self._epoch / self._max_epochs)
        runner.call_hook("before_train")
        while self._epoch < self._max_epochs and not self.stop_training:
            self._run_epoch((end - self._now()) / (self._max_epochs - self._epoch))
            self._decide_current_val_interval()
            if runner.val_loop is None or self._epoch < self.val_begin:
                continue
            began, last = self._now(), self._epoch == self._max_epochs
            if last or (self._epoch % self.val_interval == 0 and 2 * validation < end - began):
                runner.val_loop.run()
                validation = self._now() - began
            elif self._epoch % self.val_interval == 0:
                runner.logger.info("Not validating now, since too little time is left")
        runner.call_hook("after_train")
        return runner.model

    def _batches(self) -> Iterator[Any]:
        while True:
            yield from self.dataloader

    def _run_epoch(self, seconds: float) -> None:
        runner, length = self.runner, len(self.dataloader)
        if not length:
            raise GmiouError("the training data does not fill one batch: lower the batch_size")
        first, start = self._epoch * length, self._now()
        runner.call_hook("before_train_epoch")
        runner.model.train()
        for count, batch in enumerate(self._batches()):
            spent = self._now() - start
            last = spent + spent / max(count, 1) >= seconds
            self._iter = first + (length - 1 if last else int(length * spent / seconds))
            self._step(length - 1 if last else count % max(length - 1, 1), batch)
            if last:
                break
        runner.call_hook("after_train_epoch")
        self._epoch += 1
        if self._epoch == self._max_epochs:
            runner.logger.info(f"The time is up, after {self.steps:,} steps")

    def _step(self, index: int, batch: Any) -> None:
        runner, schedulers = self.runner, self.runner.param_schedulers
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the optimiser has not stepped yet
            for scheduler in (each for each in schedulers or () if not each.by_epoch):
                for _ in range(self._position(scheduler) - scheduler._global_step):
                    scheduler.step()
        runner.param_schedulers = None  # or MMEngine's hook would step them too
        try:
            self.run_iter(index, batch)
        finally:
            runner.param_schedulers = schedulers
        self.steps += 1

    def _position(self, scheduler: Any) -> int:
        rises = isinstance(scheduler, LinearParamScheduler) and (
            scheduler.begin == 0 and scheduler.start_factor < scheduler.end_factor
        )
        if not rises or scheduler.end > self._max_iters / 2:
            return self._iter
        hurried = int(scheduler.end * self._iter / (_LONGEST_WARM_UP * self._max_iters))
        return min(max(self.steps, hurried), scheduler.end)
