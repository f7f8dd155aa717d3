import os
from pathlib import Path

import pytest
from hypothesis import settings

import gmiou_mmrotate  # noqa: F401  (before any test imports mmdet, for the mmcv stand-in)

# Tests compare with float32 results, so by default no processor may choose bf16.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_VNNI")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `dota/` and `ssdd/`."""
    if not (folder := os.environ.get("GMIOU_REAL_DATA")):
        pytest.skip("GMIOU_REAL_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """train/ and val/ of drawn scenes, split into tiles of 96 px. Tests must not change it."""
    from gmiou_mmrotate.dota.split import split_scenes
    from gmiou_mmrotate.dota.synthetic import write_scenes

    root = tmp_path_factory.mktemp("data")
    for seed, stage in enumerate(("train", "val")):
        scenes = root / "scenes" / stage
        write_scenes(scenes, count=3, size=160, seed=seed)
        split_scenes(scenes / "images", scenes / "labelTxt", root / stage, size=96, gap=32)
    return root


@pytest.fixture
def exact_cuda(monkeypatch):
    """Full float32 and repeatable convolutions, so that two ways of training can be compared."""
    import torch

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)


@pytest.fixture
def warned(monkeypatch):
    """The warnings that a run logs."""
    messages = []
    monkeypatch.setattr("gmiou_mmrotate.log.warn", messages.append)
    return messages
