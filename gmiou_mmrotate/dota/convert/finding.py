"""What the formats share in finding their images: subsets, lists and names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.folders import IMAGES, DataFolder, subset_of
from gmiou_mmrotate.dota.labels import MAX_LABEL_LINES
from gmiou_mmrotate.errors import GmiouError

# Folders that say what kind of file they hold, and not which image.
_KINDS = {"images", "jpegimages", "annotations", "labels", "imagesets", "main", "allimages"}


def subset_in(path: Path, root: Path) -> str:
    """The subset that a folder such as `train` or `val2017` on the way to a file names, or ""."""
    return next(filter(None, map(subset_of, path.parent.relative_to(root).parts)), "")


def by_subset(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[subset_in(path, root)].append(path)
    return groups


def _by_name(paths: Iterable[Path]) -> dict[str, Path]:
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


def subset_files(images: Iterable[Path], labels: Mapping[Path, Path]) -> DataFolder:
    """Name a subset's images. `labels` holds the label file of each image that has one."""
    named = _by_name(images)
    return DataFolder(named, {name: labels[path] for name, path in named.items() if path in labels})


def listed_paths(path: Path) -> Iterator[tuple[int, str]]:
    """The paths in a list file, with forward slashes, and the number of each one's line."""
    for number, line in enumerate(text.read_lines(path, MAX_LABEL_LINES), 1):
        if (entry := line.strip().strip('"')) and entry.split()[:1] != ["#"]:
            yield number, entry.replace("\\", "/")


def left_out(paths: Sequence[Path], what: str) -> list[str]:
    """A note for the summary, unless there are no paths."""
    names = text.some_of([path.name for path in paths])
    return [f"left out {len(paths):,} {what}: {names}"] if paths else []


class ImageIndex:
    """Finds the image that a label file or a list means: by its stem, and then by its folders."""

    def __init__(self, images: Iterable[Path], root: Path) -> None:
        self._root = root
        self._by_tail = defaultdict(list)
        for image in images:
            for tail in self._tails(image):
                self._by_tail[tail].append((subset_in(image, root), image))

    def _tails(self, path: Path) -> list[tuple[str, ...]]:
        folders = [f for f in path.parent.relative_to(self._root).parts if f.lower() not in _KINDS]
        # The first, with its "/", matches only a whole path.
        parts = ("/", *folders, path.stem)
        return [parts[start:] for start in range(len(parts))]

    def find(self, path: Path) -> Path | None:
        subset = subset_in(path, self._root)
        for tail in self._tails(path):
            found = [
                p
                for own, p in self._by_tail.get(tail, ())
                if own == subset or not own or not subset
            ]
            if len(found) > 1:
                raise GmiouError(f"{path} could mean {found[0]} or {found[1]}: rename one image")
            if found:
                return found[0]
        return None
