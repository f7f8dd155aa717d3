"""Noticing that a hook has changed the model, since a graph would go on replaying the old one."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from operator import is_
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

_OPAQUE = (Tensor, type, ModuleType, FunctionType, MethodType, partial)
# How far to look inside a module's plain attributes: `train_cfg["assigner"]["topk"]` is 3 deep.
_DEPTH = 3


def _containers(value: Any, depth: int) -> Iterator[Any]:
    """Live views of the dicts and lists that hold `value`'s state."""
    if isinstance(value, dict):
        items: Any = dict.values(value)
    elif isinstance(value, list):
        items = value
    elif hasattr(value, "__dict__") and not isinstance(value, _OPAQUE):
        items = vars(value).values()
    else:
        return
    yield items
    for item in items if depth else ():
        if not isinstance(item, nn.Module):
            yield from _containers(item, depth - 1)


class Snapshot:
    """A model's Python state: attributes, modes, hooks, and which tensors it has and trains."""

    def __init__(self, model: nn.Module, *lists: list) -> None:
        self._containers = [c for module in model.modules() for c in _containers(module, _DEPTH)]
        self._containers += lists
        self._values = list(chain.from_iterable(self._containers))
        self._tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._places = self._locate()

    def _locate(self) -> list[tuple[int, bool]]:
        return [(tensor.data_ptr(), tensor.requires_grad) for tensor in self._tensors]

    def holds(self) -> bool:
        """Whether the model is still as it was. This takes well under a millisecond."""
        values = list(chain.from_iterable(self._containers))
        return (
            len(values) == len(self._values)
            and (all(map(is_, values, self._values)) or all(map(_same, values, self._values)))
            and self._locate() == self._places
        )


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)
