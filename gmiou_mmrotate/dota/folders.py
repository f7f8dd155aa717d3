"""Folders of images and labels, split or not."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gmiou_mmrotate.dota.images import find_images, open_scene, passed_over
from gmiou_mmrotate.dota.labels import find_labels
from gmiou_mmrotate.dota.manifest import read_manifest
from gmiou_mmrotate.dota.names import by_stem
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.dota.tiles import parse_tile_name
from gmiou_mmrotate.errors import GmiouError

IMAGES = "images"
TILE_LABELS = "annfiles"
LABELS = "labelTxt"
SCENE_LABELS = "scene_labels"

# Each subset, and the names that it goes by in folders, lists and YAML files.
SUBSETS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing", "test-dev"),
    "test-challenge": ("test-challenge",),
}

_TILES_MEASURED = 32


@dataclass(frozen=True)
class DataFolder:
    """`labels` is empty, or has the stems of `images`: files with no partner are in `unpaired`."""

    images: dict[str, Path]
    labels: dict[str, Path]
    scene_labels: Path | None = None  # what to score whole scenes against
    unpaired: list[Path] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)  # scenes that could not be split
    # The sides of its tiles, in their scenes' pixels. It is empty for images that are not split.
    tile_sizes: set[int] = field(default_factory=set)
    passed_over: list[Path] = field(default_factory=list)  # files of no known image type

    def warnings(self) -> list[str]:
        """A line for each kind of thing that is left out."""
        labels = [path.name for path in self.unpaired if path.suffix.lower() == ".txt"]
        images = [path.name for path in self.unpaired if path.suffix.lower() != ".txt"]
        kinds = {
            "image(s) with no label file (an empty one marks background)": images,
            "label file(s) with no image": labels,
            "file(s) of no known image type": [path.name for path in self.passed_over],
            "scene(s) that could not be split": self.failed,
        }
        return [
            f"left out {len(names):,} {kind}: {some_of(names)}"
            for kind, names in kinds.items()
            if names
        ]


def subset_of(name: str) -> str | None:
    """The subset that a name such as `Valid` or `train2017` stands for."""
    bare = name.lower().rstrip("0123456789")
    return next((subset for subset, names in SUBSETS.items() if bare in names), None)


def subset_folders(root: Path) -> dict[str, list[Path]]:
    """The folders of each subset that `root` has, the one with the subset's own name first."""
    folders = sorted(filter(Path.is_dir, root.iterdir()), key=lambda path: path.name.lower())
    found = {subset: [f for f in folders if subset_of(f.name) == subset] for subset in SUBSETS}
    return {subset: paths for subset, paths in found.items() if paths}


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
    labels = _gather(label_folders, find_labels, ".txt label files")
    files = pair_files(images, labels) if labels else DataFolder(images, {})
    return replace(files, passed_over=[path for f in image_folders for path in passed_over(f)])


def _gather(
    folders: Sequence[Path], find: Callable[[Path], dict[str, Path]], kind: str
) -> dict[str, Path]:
    paths: list[Path] = []
    for folder in folders:
        if not (found := find(folder)):
            raise GmiouError(f"{folder} has no {kind}: name the folder that holds them")
        paths += found.values()
    return by_stem(paths)


def open_folder(root: Path | str) -> DataFolder:
    """Open `images/` beside `annfiles/` (tiles) or `labelTxt/` (whole images), or on its own."""
    root = Path(root)
    manifest = read_manifest(root)
    if manifest and not manifest.complete:
        raise GmiouError(f"{root}: its split did not finish: run the same gmiou split again")
    if not (root / IMAGES).is_dir():
        raise GmiouError(f"{root / IMAGES}: no such folder: gmiou split or convert makes it")
    files = gather_files([root / IMAGES], [])

    label_folder = next((root / n for n in (TILE_LABELS, LABELS) if (root / n).is_dir()), None)
    labels = find_labels(label_folder) if label_folder else {}
    scene_labels = root / SCENE_LABELS if (root / SCENE_LABELS).is_dir() else None
    scenes = manifest.sources if manifest else find_labels(scene_labels) if scene_labels else ()
    sizes = _tile_sizes(files.images, scenes)
    files = replace(files, tile_sizes=sizes, failed=list(manifest.failed) if manifest else [])
    # For scenes that have no labels, MMRotate's splitter writes empty label files.
    if not labels or (
        sizes and not manifest and not any(p.stat().st_size for p in labels.values())
    ):
        return files
    paired = pair_files(files.images, labels)
    return replace(
        files,
        images=paired.images,
        labels=paired.labels,
        unpaired=paired.unpaired,
        scene_labels=scene_labels or (None if sizes else label_folder),
    )


def _tile_sizes(images: Mapping[str, Path], scenes: Collection[str]) -> set[int]:
    """Empty unless every image is a tile. A whole scene can have a tile's name by chance."""
    tiles = {name: parse_tile_name(name) for name in images}
    for name, tile in tiles.items():
        if tile.scene == name or (name in scenes and tile.scene not in scenes):
            return set()
    longest = 0
    unproven = [name for name, tile in tiles.items() if not (tile.size and tile.scene in scenes)]
    for name in unproven[:: len(unproven) // _TILES_MEASURED + 1]:
        # An unreadable image says nothing here, and is reported when its pixels are wanted.
        with suppress(GmiouError, OSError), open_scene(images[name]) as image:
            tile, long_side = tiles[name], max(image.width, image.height)
            side = tile.size or long_side
            # Only a scene that is too small for a second tile gives a short one.
            short = (tile.x and image.width < side) or (tile.y and image.height < side)
            if short or long_side > side:
                return set()
            longest = max(longest, long_side)
    # DOTA_devkit resizes the scene, and names its tiles by that scale and not by their size.
    return {tile.size or round(longest / tile.scale) for tile in tiles.values()} - {0}
