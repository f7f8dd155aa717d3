"""Capturing a function of tensors as a CUDA graph."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, cuda

Function = Callable[..., Any]


@contextmanager
def _strictly() -> Iterator[None]:
    """Make an ordinary error of what would spoil a capture, and with it the whole CUDA context."""
    set_stance = getattr(getattr(torch, "compiler", None), "set_stance", nullcontext)  # torch 2.6
    before = cuda.get_sync_debug_mode()
    cuda.set_sync_debug_mode("error")
    try:
        with set_stance("fail_on_recompile"):
            yield
    finally:
        cuda.set_sync_debug_mode(before)


class Recorder:
    """Makes graphs that share their memory: use one's results before replaying another."""

    def __init__(self) -> None:
        self._stream = cuda.Stream()
        self._pool = cuda.graph_pool_handle()

    def warm_up(self, function: Function, inputs: Sequence[Tensor], strict: bool) -> Any:
        """An ordinary call, on the capture's stream. The first may still wait and compile."""
        self._stream.wait_stream(cuda.current_stream())
        try:
            with cuda.stream(self._stream), _strictly() if strict else nullcontext():
                return function(*inputs)
        finally:
            cuda.current_stream().wait_stream(self._stream)

    def capture(self, function: Function, inputs: Sequence[Tensor]) -> Function:
        graph, static_inputs = cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        # An abandoned graph that was collected in mid-capture would spoil this one.
        gc.collect()
        # "thread_local" lets the loader's thread go on pinning memory meanwhile.
        recording = cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
        with recording, _strictly():
            results = function(*static_inputs)

        def replay(*inputs: Tensor) -> Any:
            for static, tensor in zip(static_inputs, inputs, strict=True):
                static.copy_(tensor)
            graph.replay()
            return results

        return replay
