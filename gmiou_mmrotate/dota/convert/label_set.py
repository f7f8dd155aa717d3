"""A data set in any format: its subsets, and the names of its images and classes."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gmiou_mmrotate.dota.folders import IMAGES, DataFolder, subset_of
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.errors import GmiouError


class Sample(NamedTuple):
    subset: str
    name: str
    image: Path
    size: tuple[int, int]
    labels: Labels | None = None  # None in a subset that has no labels


class LabelSet(NamedTuple):
    subsets: dict[str, DataFolder]  # A set that is not divided has one, named "".
    read: Callable[[Path, Sample, Sequence[str] | None], Labels]  # label file, image, classes
    classes: list[str] | None = None


def class_name(name: str) -> str:
    return check_file_name("-".join(name.split()), "class")


def by_subset(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    """Group by a folder such as `train` or `val2017` anywhere in the path."""
    groups = defaultdict(list)
    for path in paths:
        subsets = map(subset_of, path.parent.relative_to(root).parts)
        groups[next(filter(None, subsets), "")].append(path)
    return groups


def by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """Name files by stem. Where stems repeat, the folders that tell them apart go in front."""
    by_stem = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_stem[path.stem].append(path)
    named: dict[str, Path] = {}
    for group in by_stem.values():
        folders = [Path(os.path.abspath(path.parent)) for path in group]  # noqa: PTH100
        shared = os.path.commonpath(folders)
        for path, folder in zip(group, folders, strict=True):
            own = [part for part in folder.relative_to(shared).parts if part != IMAGES]
            if named.setdefault(name := "_".join([*own, path.stem]), path) != path:
                raise GmiouError(f"{named[name]} and {path} share a name: rename one")
    return named
