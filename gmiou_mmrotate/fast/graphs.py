"""Replaying a function of tensors as CUDA graphs, one for each shape of input."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, cuda

Function = Callable[..., Any]

MAX_GRAPHS = 16
EAGER_CALLS = 2


class _Graph(NamedTuple):
    graph: cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class Graphed:
    """Calls `function` eagerly until a shape recurs, and from then on replays it.

    The eager calls are the warm-up that a capture needs. They are real calls, so nothing that
    `function` changes is changed twice. Shapes beyond the first `MAX_GRAPHS` stay eager.
    The graphs share their memory: use a result before the next call.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._calls: Counter[tuple] = Counter()
        self._graphs: dict[tuple, _Graph] = {}
        self._stream = cuda.Stream()
        self._pool = cuda.graph_pool_handle()

    def __len__(self) -> int:
        return len(self._graphs)

    def __call__(self, *inputs: Tensor) -> Any:
        shapes = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        if shapes not in self._graphs:
            self._calls[shapes] += 1
            if self._calls[shapes] <= EAGER_CALLS or len(self) == MAX_GRAPHS:
                return self._warm_up(inputs)
            self._graphs[shapes] = self._capture(inputs)
        graph, static_inputs, outputs = self._graphs[shapes]
        for static, tensor in zip(static_inputs, inputs, strict=True):
            static.copy_(tensor)
        graph.replay()
        return outputs

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Any:
        self._stream.wait_stream(cuda.current_stream())
        with cuda.stream(self._stream):
            outputs = self._function(*inputs)
        cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, inputs: tuple[Tensor, ...]) -> _Graph:
        graph, static_inputs = cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        # An abandoned graph that was collected in mid-capture would spoil this one.
        gc.collect()
        # "thread_local" lets the loader's thread go on pinning memory meanwhile.
        with cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*static_inputs)
        return _Graph(graph, static_inputs, outputs)
