import os
from importlib import import_module

import numpy as np
import pytest
import torch

from gmiou_mmrotate.ops import backends


def instrument_interpreter(monkeypatch):
    """Make the interpreter refuse addresses outside a kernel's tensors, and spare it some work."""
    from triton.runtime import interpreter

    spans, prepared = [], set()
    launch, call = interpreter.GridExecutor.__call__, interpreter.InterpretedFunction.__call__

    def launch_noting_spans(self, *arguments, **options):
        tensors = filter(torch.is_tensor, arguments)
        spans[:] = [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors]
        prepared.clear()
        return launch(self, *arguments, **options)

    def call_preparing_once(self, *arguments, **options):
        # Most of the interpreter's time goes into patching its language anew on each nested call.
        if id(self.fn.__globals__) in prepared:
            return self.rewrite()(*arguments, **options)
        prepared.add(id(self.fn.__globals__))
        return call(self, *arguments, **options)

    def checked(access, mask_position):
        def access_in_bounds(self, pointers, *others, **named):
            used = pointers.data[others[mask_position].data.astype(bool)]
            assert np.any([(low <= used) & (used < high) for low, high in spans], axis=0).all()
            return access(self, pointers, *others, **named)

        return access_in_bounds

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_noting_spans)
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call_preparing_once)
    builder = interpreter.InterpreterBuilder
    monkeypatch.setattr(builder, "create_masked_load", checked(builder.create_masked_load, 0))
    monkeypatch.setattr(builder, "create_masked_store", checked(builder.create_masked_store, 1))
    atomic = builder.create_atomic_rmw

    def atomic_in_bounds(self, kind, *arguments):
        return checked(lambda self, *rest: atomic(self, kind, *rest), 1)(self, *arguments)

    monkeypatch.setattr(builder, "create_atomic_rmw", atomic_in_bounds)


@pytest.fixture(autouse=True)
def interpreted_kernels(monkeypatch):
    """Under Triton's interpreter, CPU tensors go to the Triton kernels, in small NMS chunks."""
    if os.environ.get("TRITON_INTERPRET") == "1":
        kernels = import_module("gmiou_mmrotate.ops.cuda")
        monkeypatch.setattr(backends, "kernels_for", lambda device: kernels)
        monkeypatch.setattr(kernels.nms, "CHUNK", 512)
        instrument_interpreter(monkeypatch)
