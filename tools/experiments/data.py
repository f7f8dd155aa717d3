"""A data set's folders for a study: to train on, to choose on and to report on."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gmiou_mmrotate.dota.folders import IMAGES, LABELS, DataFolder, open_folder, subset_folders
from gmiou_mmrotate.dota.images import read_image

_HELD_OUT_EVERY = 8


class Splits(NamedTuple):
    """`train` is `fit` and `held_out` together. It shares no image with `test`."""

    train: Path
    fit: Path
    held_out: Path
    test: Path


def _pixels(path: Path) -> bytes:
    return hashlib.sha256(read_image(path).tobytes()).digest()


def _copy(source: DataFolder, names: Iterable[str], folder: Path) -> None:
    for kind, files in ((IMAGES, source.images), (LABELS, source.labels)):
        (folder / kind).mkdir(parents=True)
        for name in names:
            shutil.copyfile(files[name], folder / kind / files[name].name)


def prepare(root: Path, out: Path) -> Splits:
    """Fill the new folder `out`. Results are reported on `root`'s `test/`, or else its `val/`."""
    subsets = subset_folders(root)
    source, test = open_folder(subsets["train"][0]), (subsets.get("test") or subsets["val"])[0]
    tested = set(map(_pixels, open_folder(test).images.values()))
    names = [name for name, path in source.images.items() if _pixels(path) not in tested]
    held_out = names[::_HELD_OUT_EVERY]
    parts = {"train": names, "fit": sorted({*names} - {*held_out}), "held_out": held_out}
    for part, members in parts.items():
        _copy(source, members, out / part)
    return Splits(*(out / part for part in parts), test)
