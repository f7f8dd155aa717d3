"""What training and inference each have to supply to run on the ladder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gmiou_mmrotate.fast.changes import Snapshot
from gmiou_mmrotate.fast.graphs import Function
from gmiou_mmrotate.fast.network import Network

# Named numbers by which two ways of doing a job are compared.
Evidence = dict[str, Tensor]


class Job(ABC):
    """A batch becomes `inputs`, a `function` of fixed shapes takes those, and `finish` ends it.

    The function may be run any number of times: only `finish` and `plain` have a lasting effect.
    """

    name: str
    compiles: bool

    def __init__(self, network: Network) -> None:
        self.network, self.model = network, network.model

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why only the plain tier can run this model."""

    @abstractmethod
    def inputs(self, batch: Any) -> tuple[Tensor, ...]:
        """The images first, on the device."""

    @abstractmethod
    def function(self, compiled: bool) -> Function: ...

    @abstractmethod
    def finish(self, batch: Any, results: Any) -> Any: ...

    @abstractmethod
    def plain(self, batch: Any) -> Any:
        """The whole job, through the model's own methods."""

    @abstractmethod
    def sample(self, batch: Any) -> Any:
        """A small part of a batch that is enough for a check, or None if it has none."""

    @abstractmethod
    def reference(self, batch: Any) -> Any:
        """The function's results, as the model's own methods give them."""

    @abstractmethod
    def summary(self, results: Any) -> Evidence:
        """What a forward pass shows."""

    def snapshot(self) -> Snapshot:
        """All that the function depends on, besides the values of tensors."""
        return Snapshot(self.model)

    def observe(self, run: Callable[[], Any]) -> Evidence:
        """All that a call of the function or of the reference shows."""
        return self.summary(run())

    def vary(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The inputs of another batch."""
        return [255 - inputs[0].flip(-1), *inputs[1:]]

    def compiled_parts(self, inputs: Sequence[Tensor]) -> Iterator[tuple[Evidence, Evidence]]:
        """Compiled and eager results of the parts that run in float32 and can be held to it."""
        yield from ()


def compile_apart(function: Function) -> Function:
    # With torch's own random numbers, dropout drops the same units as it does eagerly.
    return torch.compile(function, dynamic=False, options={"fallback_random": True})
