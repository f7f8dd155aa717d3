"""Data sets with a label file of each image's name, and perhaps lists in `ImageSets`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.finding import (
    ImageIndex,
    left_out,
    listed_paths,
    subset_files,
    subset_in,
)
from gmiou_mmrotate.dota.folders import DataFolder, subset_of
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.errors import GmiouError

_MASKS = {"SegmentationClass", "SegmentationObject", "Segmentations", "LandMask"}


def named_as_images(label_files: Iterable[Path], files: Sequence[Path]) -> list[Path]:
    stems = {path.stem for path in files if is_image(path)}
    return [path for path in label_files if path.stem in stems]


def pair(
    root: Path, files: Sequence[Path], label_files: Sequence[Path], kind: str
) -> tuple[dict[str, DataFolder], list[str]]:
    """The subsets, and notes on the files that are left out."""
    images = [p for p in files if is_image(p) and _MASKS.isdisjoint(p.relative_to(root).parts)]
    index = ImageIndex(images, root)
    labels: dict[Path, Path] = {}
    strays = []
    for path in label_files:
        if not (image := index.find(path)):
            strays.append(path)
        elif labels.setdefault(image, path) != path:
            raise GmiouError(f"{labels[image]} and {path} label one image: remove one")
    if not labels:
        raise GmiouError(f"{root}: no {kind} file is in the same subset as its image: move them")

    if not (groups := _listed_subsets(files, index)):
        for image in images:
            groups[subset_in(image, root) or subset_in(labels.get(image, image), root)].append(
                image
            )
    subsets, unlabelled = {}, []
    for subset, group in sorted(groups.items()):
        if any(image in labels for image in group) or not subset:
            unlabelled += [image for image in group if image not in labels]
            group = [image for image in group if image in labels]
        if group:
            subsets[subset] = subset_files(group, labels)
    grouped = {image for group in groups.values() for image in group}
    notes = [
        *left_out(unlabelled, f"image(s) with no {kind} file"),
        *left_out(strays, f"{kind} file(s) with no image"),
        *left_out([p for p in images if p not in grouped], "image(s) that ImageSets does not list"),
    ]
    return subsets, notes


def _listed_subsets(files: Sequence[Path], index: ImageIndex) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        subset = "trainval" if path.stem.lower() == "trainval" else subset_of(path.stem)
        folders = [part.lower() for part in path.parent.parts[-2:]]
        in_image_sets = folders == ["imagesets", "main"] or folders[-1:] == ["imagesets"]
        if not (subset and in_image_sets and path.suffix.lower() == ".txt"):
            continue
        for number, entry in listed_paths(path):
            # An entry is a stem, which may hold dots, but some tools keep the suffix.
            names = [f"{entry}.jpg", *[entry] * is_image(Path(entry))]
            found = (index.find(path.parent / name.lstrip("/")) for name in names)
            if not (image := next(filter(None, found), None)):
                raise text.line_error(path, number, f"there is no image {entry[:80]!r}")
            groups[subset].append(image)
    if both := groups.pop("trainval", None):
        validation = set(groups.get("val", ()))
        groups["train"] += [image for image in both if image not in validation]
    return groups
