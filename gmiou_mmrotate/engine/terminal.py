"""A run on a terminal: progress bars, with only the warnings and the news of its log above them."""

import logging
import sys
from time import monotonic
from typing import Any

from mmengine.hooks import Hook
from tqdm import tqdm

from gmiou_mmrotate.engine.hooks.results import main_scores, scene_metrics

_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"


class _AboveBars:
    def write(self, text: str) -> None:
        tqdm.write(text, sys.stdout, end="")

    def flush(self) -> None:
        sys.stdout.flush()


class _Brief(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno >= logging.WARNING) + super().format(record)


def quieten(logger: logging.Logger, testing: bool) -> None:
    """The log's file still gets everything."""

    def is_shown(record: logging.LogRecord) -> bool:
        # Metrics, ours and MMRotate's, print their tables through `print_log`.
        news = record.funcName == "inform" or (testing and record.funcName == "print_log")
        return news or record.levelno >= logging.WARNING

    for handler in logger.handlers:
        if type(handler) is logging.StreamHandler:
            handler.setStream(_AboveBars())
            handler.setFormatter(_Brief())
            handler.addFilter(is_shown)


class ProgressHook(Hook):
    """For the first rank. Whoever registers it calls `close`, since a fault skips the last hook."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self._training: Any = None
        self._scoring: Any = None
        self._shown: dict[str, str] = {}

    @staticmethod
    def _bar(title: str, total: float, **options: Any) -> Any:
        style = dict(bar_format=_LAYOUT, dynamic_ncols=True, miniters=0, mininterval=0.3)
        return tqdm(None, title, total, file=sys.stdout, **style, **options)

    def before_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if self._training is None:
            self._start = monotonic()
            if deadline := getattr(runner.train_loop, "deadline", None):
                total, done = max(deadline - self._start, 0.001), 0
            else:
                total, done = runner.max_iters, runner.iter
            # With no smoothing, the time left allows for validations as long as those so far.
            self._training = self._bar("Training", total, initial=done, smoothing=0)

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        bar = self._training
        if runner.max_epochs > 1:
            bar.set_description_str(f"Epoch {runner.epoch + 1}/{runner.max_epochs}", refresh=False)
        if losses := runner.message_hub.log_scalars.get("train/loss"):
            self._shown["loss"] = f"{losses.mean(50):.3f}"
        bar.set_postfix_str(", ".join(map(" ".join, self._shown.items())), refresh=False)
        timed = hasattr(runner.train_loop, "deadline")
        bar.update(min(monotonic() - self._start if timed else runner.iter + 1, bar.total) - bar.n)

    def before_val_epoch(self, runner: Any) -> None:
        if runner.iter >= runner.max_iters:
            self._end_training()
        self._scoring = self._bar("Validating", len(runner.val_dataloader), leave=False)

    def before_test_epoch(self, runner: Any) -> None:
        self._scoring = self._bar("Testing", len(runner.test_dataloader), leave=False)

    def after_val_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        self._scoring.update()
        if self._scoring.n == self._scoring.total:  # before the metric prints
            self._scoring.close()

    after_test_iter = after_val_iter

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        scores = next((each.summary for each in scene_metrics(runner.val_loop)), metrics or {})
        for name, value in list(main_scores(scores).items())[:1]:
            self._shown[name] = f"{100 * value:.1f}"

    def after_test_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        if not scene_metrics(runner.test_loop):
            print(", ".join(f"{name} {value}" for name, value in (metrics or {}).items()))

    def _end_training(self) -> None:
        if (bar := self._training) is not None:
            bar.update(bar.total - bar.n)
            bar.close()

    def after_train(self, runner: Any) -> None:
        if runner.iter >= runner.max_iters:
            self._end_training()

    def close(self) -> None:
        for bar in (self._scoring, self._training):
            if bar is not None:
                bar.close()
