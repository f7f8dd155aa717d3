"""The benchmarks of each device, most important first."""

import logging
from collections.abc import Iterator
from importlib import import_module

import gmiou_mmrotate  # noqa: F401  (before mmdet, for the stand-in ops)
from tools.benchmarks.timing import Row

SUITES = {
    "cuda": ("training", "inference", "end_to_end", "prediction", "losses", "ops"),
    "cpu": ("training", "inference", "splitting", "scoring", "prediction", "losses", "ops"),
}


def measure(suite: str, device: str) -> Iterator[Row]:
    # Warnings stay, since one may say that a slower tier was timed.
    logging.disable(logging.INFO)
    return import_module(f"tools.benchmarks.{suite}").rows(device)
