"""CUDA graphs imitated on the CPU, so that capture and replay are tested with no GPU.

As in a real graph, a replay runs no Python: it repeats the recorded operators, with their recorded
scalars, on the recorded memory. What a real capture forbids raises here too.
"""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gmiou_mmrotate.fast.settings import FastSettings

_NEEDS_THE_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _needs_the_host(operator, args):
    if operator is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    copies_a_list = operator is torch.ops.aten.lift_fresh.default
    return copies_a_list or _NEEDS_THE_HOST & set(operator.tags)


class _NoWaiting(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if _needs_the_host(operator, args):
            raise RuntimeError(f"{operator} cannot be captured")
        return operator(*args, **(kwargs or {}))


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if _needs_the_host(operator, args):
            pytest.fail(f"{operator} would spoil a real capture for good")
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, recorded in self.calls:
            fresh = tree_leaves(operator(*args, **kwargs))
            for old, new in zip(tree_leaves(recorded), fresh, strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def imitate_cuda_graphs(monkeypatch):
    stream, debugging = SimpleNamespace(wait_stream=lambda other: None), ExitStack()
    imitations = dict(
        CUDAGraph=RecordedGraph,
        graph=lambda graph, *args, **options: graph,
        graph_pool_handle=lambda: None,
        Stream=lambda: stream,
        current_stream=lambda: stream,
        stream=lambda _: nullcontext(),
        get_sync_debug_mode=lambda: 0,
        set_sync_debug_mode=lambda on: (
            debugging.enter_context(_NoWaiting()) if on else debugging.close()
        ),
    )
    monkeypatch.setattr("gmiou_mmrotate.fast.graphs.cuda", SimpleNamespace(**imitations))
    # Collecting garbage takes longer than a tiny model's whole run.
    for module in ("graphs", "ladder"):
        monkeypatch.setattr(f"gmiou_mmrotate.fast.{module}.gc", SimpleNamespace(collect=int))
    on_device = FastSettings.on
    monkeypatch.setattr(
        FastSettings, "on", lambda self, device: replace(on_device(self, device), graph=self.graph)
    )
