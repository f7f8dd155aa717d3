"""DOTA: `images/` beside `labelTxt/`, for each subset."""

from collections.abc import Sequence
from pathlib import Path

from gmiou_mmrotate.dota.convert.label_set import LabelSet, Options, Sample
from gmiou_mmrotate.dota.folders import IMAGES, LABELS, TILE_LABELS, open_folder, subset_of
from gmiou_mmrotate.dota.images.copying import copy_image
from gmiou_mmrotate.dota.labels import format_labels, read_labels
from gmiou_mmrotate.files import write_atomically


def recognises(source: Path, files: Sequence[Path]) -> bool:
    return source.is_dir() and any(map(_has_labels, [source, *source.iterdir()]))


def _has_labels(folder: Path) -> bool:
    return (folder / LABELS).is_dir() or (folder / TILE_LABELS).is_dir()


def find(root: Path, files: Sequence[Path], options: Options) -> LabelSet:
    classes = options.classes
    folders = {"": root} if _has_labels(root) else {}
    # A folder with the subset's own name comes first, and so keeps it.
    for folder in sorted(root.iterdir(), key=lambda f: (subset_of(f.name) != f.name, f)):
        subset = subset_of(folder.name)
        if not folder.name.startswith((".", "__MACOSX")) and (
            _has_labels(folder) or (subset and (folder / IMAGES).is_dir())
        ):
            folders[subset if subset and subset not in folders else folder.name] = folder
    subsets = {name: open_folder(folders[name]) for name in sorted(folders)}
    notes = [
        f"{name or root.name} is split, and its scenes' own labels are left out: to score whole "
        "scenes, convert before you split"
        for name, subset in subsets.items()
        if subset.tile_sizes and subset.scene_labels
    ]
    return LabelSet(subsets, lambda path, _: read_labels(path, classes or None), classes, notes)


def write(samples: Sequence[Sample], classes: Sequence[str], out: Path) -> list[str]:
    for sample in samples:
        copy_image(sample.image, sample.name, out / sample.subset / IMAGES)
        if sample.labels:
            path = out / sample.subset / LABELS / f"{sample.name}.txt"
            write_atomically(path, format_labels(sample.labels))
    return []
