"""Setting a run's length, batch and learning rate."""

import math
from collections.abc import Callable
from typing import Any

from mmengine.config import Config
from mmengine.runner import EpochBasedTrainLoop

from gmiou_mmrotate.engine.config.nodes import is_type, typed_nodes
from gmiou_mmrotate.errors import GmiouError

# The settings of MMEngine's schedulers that are numbers of epochs, besides `begin` and `end`.
_SPANS = ("T_max", "milestones", "periods", "step_size", "total_steps")


def _require_positive(flag: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise GmiouError(f"{flag} must be a number above 0, not {value}")


def set_batch(cfg: Config, batch: int) -> None:
    _require_positive("--batch", batch)
    cfg.train_dataloader.batch_size = batch


def set_rate(cfg: Config, rate: float) -> None:
    """A scheduler's least rate keeps its share of it."""
    _require_positive("--lr", rate)
    optimizer = cfg.optim_wrapper.get("optimizer") or {}
    schedulers = list(typed_nodes(cfg.get("param_scheduler")))
    if "lr" not in optimizer or any("eta_max" in each for each in schedulers):
        raise GmiouError("--lr needs a config whose rate is optim_wrapper.optimizer.lr")
    for each in schedulers:
        if each.get("eta_min") and optimizer["lr"] and "Momentum" not in str(each["type"]):
            each["eta_min"] *= rate / optimizer["lr"]
    optimizer["lr"] = rate


def set_epochs(cfg: Config, epochs: int) -> None:
    """Whatever the config plans by epoch comes at the same share of the run as before."""
    _require_positive("--epochs", epochs)
    if not (before := (loop := cfg.train_cfg).get("max_epochs")):
        raise GmiouError("--epochs needs a config that trains by epoch: set train_cfg.max_iters")

    def moved(epoch: Any) -> Any:
        if isinstance(epoch, list | tuple):
            return list(map(moved, epoch))
        return epoch and max(round(epoch * epochs / before), 1)

    for scheduler in typed_nodes(cfg.get("param_scheduler")):
        if scheduler.get("by_epoch", True):
            _move_scheduler(scheduler, moved, epochs)
    for hook in typed_nodes(cfg.get("custom_hooks")):
        hook.update(
            {key: moved(hook[key]) for key in hook.keys() & ("switch_epoch", "begin_epoch")}
        )
    loop.max_epochs = epochs
    if "val_begin" in loop:
        loop.val_begin = moved(loop.val_begin)
    if loop.get("dynamic_intervals"):
        loop.dynamic_intervals = [(moved(at), every) for at, every in loop.dynamic_intervals]


def _move_scheduler(scheduler: Any, moved: Callable[[Any], Any], epochs: int) -> None:
    begin, end = scheduler.get("begin", 0), scheduler.get("end")
    to_its_end = end and scheduler.get("T_max") == end - begin
    scheduler.update({key: moved(scheduler[key]) for key in scheduler.keys() & _SPANS})
    if begin:
        scheduler["begin"] = begin = min(moved(begin), epochs - 1)
    if end:
        scheduler["end"] = max(moved(end), begin + 1)
    if to_its_end:
        scheduler["T_max"] = scheduler["end"] - begin


def set_minutes(cfg: Config, minutes: float) -> None:
    from gmiou_mmrotate.engine.timed_loop import TimedTrainLoop  # slow, as it needs mmdet

    loop = cfg.train_cfg
    if loop.pop("by_epoch", False):
        loop["type"] = EpochBasedTrainLoop
    plain = loop.get("type") in (EpochBasedTrainLoop, "EpochBasedTrainLoop")
    if not (plain or is_type(loop, TimedTrainLoop)):
        raise GmiouError("--minutes needs a config whose train_cfg is an EpochBasedTrainLoop")
    loop.update(type="TimedTrainLoop" if plain else loop["type"], minutes=minutes)
