"""DOTA: `images/` beside `labelTxt/`, for each subset."""

from collections.abc import Sequence
from pathlib import Path

from gmiou_mmrotate.dota.convert.label_set import LabelSet, Sample
from gmiou_mmrotate.dota.convert.output import place_image
from gmiou_mmrotate.dota.folders import IMAGES, LABELS, TILE_LABELS, open_folder
from gmiou_mmrotate.dota.labels import format_labels, read_labels
from gmiou_mmrotate.files import write_atomically


def recognises(source: Path, files: Sequence[Path]) -> bool:
    return source.is_dir() and bool(_labelled_folders(source))


def _labelled_folders(root: Path) -> dict[str, Path]:
    folders = {"": root, **{folder.name: folder for folder in sorted(root.iterdir())}}
    return {n: f for n, f in folders.items() if (f / LABELS).is_dir() or (f / TILE_LABELS).is_dir()}


def find(root: Path, files: Sequence[Path]) -> LabelSet:
    folders = _labelled_folders(root)
    if "" not in folders and (root / "test" / IMAGES).is_dir():
        folders["test"] = root / "test"  # which often has no labels
    subsets = {name: open_folder(folder) for name, folder in folders.items()}
    return LabelSet(subsets, lambda path, _, classes: read_labels(path, classes))


def write(samples: Sequence[Sample], classes: Sequence[str], out: Path) -> dict[str, int]:
    for sample in samples:
        place_image(sample, out / sample.subset / IMAGES)
        if sample.labels:
            path = out / sample.subset / LABELS / f"{sample.name}.txt"
            write_atomically(path, format_labels(sample.labels))
    return {}
