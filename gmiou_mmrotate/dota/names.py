"""The name by which an image, its labels and its detections find each other."""

import filecmp
from collections.abc import Iterable
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Name images or label files by their stems. Only copies of one file may share a name."""
    found: dict[str, Path] = {}
    for path in paths:
        first = found.setdefault(path.stem, path)
        if first != path and not (first.name == path.name and filecmp.cmp(first, path, False)):
            raise GmiouError(f"{first} and {path} differ but share a name: rename or remove one")
    return found
