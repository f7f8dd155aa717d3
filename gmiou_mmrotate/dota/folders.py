"""Folders of images and labels, split or not."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gmiou_mmrotate.dota.images import find_images
from gmiou_mmrotate.dota.labels import find_labels
from gmiou_mmrotate.dota.manifest import read_manifest
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.dota.tiles import is_tile
from gmiou_mmrotate.errors import GmiouError

IMAGES = "images"
TILE_LABELS = "annfiles"
LABELS = "labelTxt"
SCENE_LABELS = "scene_labels"


@dataclass(frozen=True)
class DataFolder:
    """`labels` is empty, or has the stems of `images`: files with no partner are in `unpaired`."""

    images: dict[str, Path]
    labels: dict[str, Path]
    scene_labels: Path | None = None  # what to score whole scenes against
    unpaired: list[Path] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)  # scenes that could not be split

    def warnings(self) -> list[str]:
        """A line for each kind of thing that is left out."""
        labels = [path.name for path in self.unpaired if path.suffix.lower() == ".txt"]
        images = [path.name for path in self.unpaired if path.suffix.lower() != ".txt"]
        kinds = {
            "image(s) with no label file (an empty one marks background)": images,
            "label file(s) with no image": labels,
            "scene(s) that could not be split": self.failed,
        }
        return [
            f"left out {len(names):,} {kind}: {some_of(names)}"
            for kind, names in kinds.items()
            if names
        ]


def walk(root: Path) -> list[Path]:
    """Every file below a folder, sorted, through links, without hidden ones and archive litter."""
    files: list[Path] = []
    seen = set()
    pending = [root]
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        for path in sorted(folder.iterdir(), reverse=True):
            if not path.name.startswith((".", "__MACOSX")):
                (pending if path.is_dir() else files).append(path)
    return sorted(files)


def pair_files(images: Mapping[str, Path], labels: Mapping[str, Path]) -> DataFolder:
    """Match images with label files by stem. Neither may be empty."""
    stems = [stem for stem in images if stem in labels]
    if not stems:
        image, label = next(iter(images.values())), next(iter(labels.values()))
        raise GmiouError(
            f"no image has a label file of its name: {image} needs {image.stem}.txt, "
            f"but the labels are like {label}"
        )
    unpaired = [path for stem, path in images.items() if stem not in labels]
    unpaired += [path for stem, path in labels.items() if stem not in images]
    return DataFolder(
        {stem: images[stem] for stem in stems},
        {stem: labels[stem] for stem in stems},
        unpaired=unpaired,
    )


def gather_files(image_folders: Sequence[Path], label_folders: Sequence[Path]) -> DataFolder:
    """The scenes of several folders as one set, with labels if any label folder is given."""
    images = _gather(image_folders, find_images, "images")
    if not label_folders:
        return DataFolder(images, {})
    return pair_files(images, _gather(label_folders, find_labels, ".txt label files"))


def _gather(
    folders: Sequence[Path], find: Callable[[Path], dict[str, Path]], kind: str
) -> dict[str, Path]:
    gathered: dict[str, Path] = {}
    for folder in folders:
        if not (found := find(folder)):
            raise GmiouError(f"{folder} has no {kind}: name the folder that holds them")
        for stem, path in found.items():
            if gathered.setdefault(stem, path) != path:
                raise GmiouError(f"{gathered[stem]} and {path} share a name: rename one")
    return gathered


def open_folder(root: Path | str) -> DataFolder:
    """Open `images/` beside `annfiles/` (tiles) or `labelTxt/` (whole images), or on its own."""
    root = Path(root)
    manifest = read_manifest(root)
    if manifest and not manifest.complete:
        raise GmiouError(f"{root}: its split did not finish: run the same gmiou split again")
    if not (root / IMAGES).is_dir():
        raise GmiouError(f"{root / IMAGES}: no such folder: gmiou split or convert makes it")
    images = _gather([root / IMAGES], find_images, "images")
    failed = list(manifest.failed) if manifest else []

    label_folder = next((root / n for n in (TILE_LABELS, LABELS) if (root / n).is_dir()), None)
    labels = find_labels(label_folder) if label_folder else {}
    tiled = all(map(is_tile, images))
    # For scenes that have no labels, MMRotate's splitter writes empty label files.
    if not labels or (
        tiled and not manifest and not any(p.stat().st_size for p in labels.values())
    ):
        return DataFolder(images, {}, failed=failed)

    if (root / SCENE_LABELS).is_dir():
        scene_labels: Path | None = root / SCENE_LABELS
    else:
        scene_labels = None if tiled else label_folder
    paired = pair_files(images, labels)
    return DataFolder(paired.images, paired.labels, scene_labels, paired.unpaired, failed)
