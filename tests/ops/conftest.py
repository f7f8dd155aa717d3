import os
from importlib import import_module

import numpy as np
import pytest
import torch

from gmiou_mmrotate.ops import backends

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def check_bounds(monkeypatch):
    """Make the interpreter refuse a load or a store outside the kernel's own tensors."""
    from triton.runtime import interpreter

    spans, run = [], interpreter.GridExecutor.__call__

    def note_spans(self, *arguments, **options):
        spans[:] = [
            (t.data_ptr(), t.data_ptr() + t.nbytes) for t in arguments if torch.is_tensor(t)
        ]
        return run(self, *arguments, **options)

    def checked(access, mask_position):
        def call(self, pointers, *others, **named):
            used = pointers.data[others[mask_position].data.astype(bool)]
            assert np.any([(low <= used) & (used < high) for low, high in spans], axis=0).all()
            return access(self, pointers, *others, **named)

        return call

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", note_spans)
    builder = interpreter.InterpreterBuilder
    monkeypatch.setattr(builder, "create_masked_load", checked(builder.create_masked_load, 0))
    monkeypatch.setattr(builder, "create_masked_store", checked(builder.create_masked_store, 1))


@pytest.fixture(autouse=True)
def interpreted_kernels(monkeypatch):
    """Under Triton's interpreter, CPU tensors go to the Triton kernels, in small NMS chunks."""
    if INTERPRETED:
        kernels = import_module("gmiou_mmrotate.ops.cuda")
        monkeypatch.setattr(backends, "kernels_for", lambda device: kernels)
        monkeypatch.setattr(kernels.nms, "CHUNK", 512)
        check_bounds(monkeypatch)
