from types import SimpleNamespace

import pytest
import torch

from gmiou_mmrotate.fast import ladder
from tests.fast.replay import imitate_cuda_graphs


@pytest.fixture(autouse=True)
def early_captures(monkeypatch):
    monkeypatch.setattr(ladder, "CAPTURE_AT", 3)


@pytest.fixture
def graph_device(device, exact_cuda, monkeypatch):
    """Each device, with graphs: on the CPU, imitated ones."""
    if device == "cpu":
        imitate_cuda_graphs(monkeypatch)
    return device


@pytest.fixture
def compiler(monkeypatch):
    """Stands for torch.compile, whose real work test_step.py covers. It starts out faultless."""

    def use(transform):
        monkeypatch.setattr(torch, "compile", lambda function, **options: transform(function))

    use(lambda function: function)
    return use


@pytest.fixture
def warned(monkeypatch):
    """The warnings that a tier was dropped."""
    messages = []
    monkeypatch.setattr(ladder, "log", SimpleNamespace(warn=messages.append, inform=print))
    return messages
