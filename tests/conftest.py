import os
from pathlib import Path

import pytest
from hypothesis import settings

import gmiou_mmrotate  # noqa: F401  (before any test imports mmdet, for the mmcv stand-in)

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
