"""Training for a time, in place of a number of steps."""

import math
import warnings
from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import median_low
from time import monotonic
from typing import Any

import torch
from mmengine.hooks import CheckpointHook
from mmengine.optim import LinearParamScheduler
from mmengine.runner import EpochBasedTrainLoop

from gmiou_mmrotate import log
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.network import in_eval_mode

# Shares of the time.
_LONGEST_WARM_UP = 0.1
_LEAST_TRAINING = 0.5
_MOST_VALIDATION = 0.1  # before the last one
_TIMED_BATCHES = 5


class TimedTrainLoop(EpochBasedTrainLoop):
    """Fits the config's whole schedule into `minutes`.

    The epochs share the time, and each takes as many steps as fit. `iter` is how far the clock has
    come in the config's own steps, so schedulers, checkpoints and resuming work as they do without
    it. A warm-up counts true steps. The time runs from the command's start, and room is left
    in it for the last validation.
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
        self.deadline = math.inf  # of the last validation, by rank 0's `time.monotonic`
        # On the host, so that reading the clock never waits for a GPU.
        self._ranks: Any = (
            torch.distributed.new_group(backend="gloo") if runner.distributed else None
        )

    def _shared(self, time: float) -> float:
        """Rank 0's time, so that all ranks take the same steps at the same rates."""
        shared = torch.tensor(time, dtype=torch.float64)
        if self._ranks is not None:
            torch.distributed.broadcast(shared, 0, self._ranks)
        return shared.item()

    def _now(self) -> float:
        return self._shared(monotonic())

    def run(self) -> torch.nn.Module:
        runner = self.runner
        started = self._shared(getattr(runner, "started", None) or monotonic())
        seconds = 60 * self.minutes * (1 - self._epoch / self._max_epochs)
        runner.call_hook("before_train")
        validation = self._validation_seconds() if runner.val_loop and seconds > 0 else 0.0
        allowance, last_chance = _MOST_VALIDATION * seconds, self._now() + _LEAST_TRAINING * seconds
        if started + seconds - validation < last_chance and seconds > 0:
            log.warn(
                "Starting up and the last validation take over half of --minutes, so the command "
                "will take longer. Training gets half of the time"
            )
        while self._epoch < self._max_epochs and not self.stop_training:
            self.deadline = max(started + seconds, last_chance + validation)
            left = self.deadline - validation - self._now()
            self._run_epoch(left / (self._max_epochs - self._epoch))
            self._decide_current_val_interval()
            if runner.val_loop is None or self._epoch < self.val_begin:
                continue
            began, last = self._now(), self._epoch == self._max_epochs
            affordable = validation <= min(allowance, (self.deadline - began) / 3)
            if last or (self._epoch % self.val_interval == 0 and affordable):
                runner.val_loop.run()
                validation = self._now() - began
                allowance -= validation
            elif self._epoch % self.val_interval == 0:
                runner.logger.info("Not validating now, to leave the time to training")
        runner.call_hook("after_train")
        return runner.model

    def _validation_seconds(self) -> float:
        """An estimate, from a few batches. The median passes over what only the first ones cost."""
        loader, model, times = self.runner.val_loop.dataloader, self.runner.model, [self._now()]
        with torch.no_grad(), in_eval_mode(model):
            for batch in islice(loader, _TIMED_BATCHES):
                model.val_step(batch)
                times.append(self._now())
        return len(loader) * median_low([b - a for a, b in pairwise(times)] or [0.0])

    def _batches(self) -> Iterator[Any]:
        while len(self.dataloader):
            yield from self.dataloader

    def _run_epoch(self, seconds: float) -> None:
        runner, length = self.runner, len(self.dataloader)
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
