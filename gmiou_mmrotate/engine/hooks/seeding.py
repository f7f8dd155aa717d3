"""Random numbers that depend on the run's seed and position alone, so that a run can resume."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook


def _seed(*key: int) -> int:
    """Seed the CPU's generators. Similar keys give unrelated numbers."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return seed


@dataclass
class _SeededIndices:
    """A batch's indices. They seed whichever process goes through them to load the batch."""

    indices: Sequence[int]
    key: tuple[int, ...]

    def __iter__(self) -> Iterator[int]:
        _seed(*self.key)
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)


class _SeededBatchSampler:
    def __init__(self, batches: Any, runner: Any) -> None:
        self._batches, self._runner = batches, runner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[_SeededIndices]:
        runner = self._runner
        for step, indices in enumerate(self._batches, runner.iter):
            yield _SeededIndices(indices, (runner.seed, step, runner.rank + 1))


class SeedHook(Hook):
    """Seeds each batch's augmentation, and each epoch's other draws, such as dropout's."""

    priority = "VERY_HIGH"

    def before_train(self, runner: Any) -> None:
        loader = runner.train_dataloader
        if getattr(loader, "batch_sampler", None) is not None:
            # In place, since other hooks restart this very loader. It refuses a plain assignment.
            vars(loader)["batch_sampler"] = _SeededBatchSampler(loader.batch_sampler, runner)
            # Starting workers takes a number from here, and persistent ones start only once.
            loader.generator = loader.generator or torch.Generator().manual_seed(runner.seed)

    def before_train_epoch(self, runner: Any) -> None:
        torch.manual_seed(_seed(runner.seed, runner.iter, 0))
