"""Reading the losses back when they are printed, and stopping a run that has diverged."""

import math
from typing import Any

import psutil
import torch
from mmengine.hooks import Hook, LoggerHook

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.batches import Batch
from gmiou_mmrotate.fast.model import FastModel

# Above the 12 halvings that bring fp16's loss scale from its start down to 1.
PATIENCE = 20
_MAX_UNREAD = 200
_NAMED_IMAGES = 8


class LossWatchHook(Hook):
    """Logs the fast step's values, and raises after `PATIENCE` non-finite updates in a row."""

    priority = "NORMAL"

    def __init__(self) -> None:
        self._unread: list[tuple[dict, list[str]]] = []
        self._bad_updates = 0
        self._bad_images: list[str] = []
        self._interval = _MAX_UNREAD

    def before_train(self, runner: Any) -> None:
        intervals = (hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook))
        self._interval = next(intervals, _MAX_UNREAD)

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if isinstance(data_batch, Batch):
            paths = data_batch.paths
        else:
            paths = [str(sample.get("img_path")) for sample in data_batch["data_samples"]]
        if not isinstance(runner.model, FastModel):
            self._judge(runner, float(outputs["loss"].detach()), 0.0, paths)
            return
        self._unread.append((runner.model.unread_log, paths))
        if (
            self.every_n_inner_iters(batch_idx, self._interval)
            or self.end_of_epoch(runner.train_dataloader, batch_idx)
            or self.is_last_train_iter(runner)
            or len(self._unread) == _MAX_UNREAD
        ):
            self._read(runner)

    def _read(self, runner: Any) -> None:
        numbers = iter(torch.stack([v for log, _ in self._unread for v in log.values()]).tolist())
        for log, paths in self._unread:
            values = {name: next(numbers) for name in log}
            for name, value in values.items():
                if math.isfinite(value):
                    runner.message_hub.update_scalar(f"train/{name}", value)
            self._judge(runner, values["loss"], values.get("grad_norm"), paths)
        self._unread.clear()
        # MMEngine's own figure leaves out the graphs' memory, which is reserved and not allocated.
        on_gpu = runner.model.network.device.type == "cuda"
        held = torch.cuda.memory_reserved() if on_gpu else psutil.Process().memory_info().rss
        runner.message_hub.update_scalar("train/reserved_MiB", held >> 20)

    def _judge(self, runner: Any, loss: float, norm: float | None, paths: list[str]) -> None:
        """`norm` is None for an iteration that only accumulated."""
        if not math.isfinite(loss):
            runner.logger.warning(f"The loss is {loss} on {', '.join(paths)}")
            self._bad_images += paths
        if norm is None:
            return
        if math.isfinite(loss + norm):
            self._bad_updates, self._bad_images = 0, []
            return
        self._bad_updates += 1
        if self._bad_updates == PATIENCE:
            images = list(dict.fromkeys(self._bad_images or paths))[:_NAMED_IMAGES]
            raise GmiouError(
                f"the loss or its gradient was not finite {PATIENCE} updates in a row, on "
                f"{', '.join(images)}; check those, lower the rate, and --resume from the last "
                "checkpoint"
            )
