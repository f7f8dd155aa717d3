"""The images that `gmiou predict` is given, and the names of their results."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from gmiou_mmrotate.dota.folders import IMAGES
from gmiou_mmrotate.dota.images import is_image, passed_over
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.errors import GmiouError


def full_path(image: Path) -> Path:
    """A link to a file keeps its own name, which is the one that the user knows."""
    return image.parent.resolve() / image.name


def list_images(sources: Iterable[Path]) -> list[Path]:
    """Files, and the images in folders, each once."""
    paths: dict[Path, Path] = {}
    for source in sources:
        for path in _images_of(source):
            paths.setdefault(full_path(path), path)
    return list(paths.values())


def name_images(paths: list[Path], earlier: Mapping[str, Path]) -> dict[str, Path]:
    """Images by stem. One that is taken gets `_2`, `_3` and so on.

    An image keeps its name from `earlier`, where a relative path fits any that ends like it.
    """
    known = {tuple(p for p in path.parts if p != ".."): name for name, path in earlier.items()}
    # Without letter case, as some file systems have none.
    counts = {name.casefold(): 1 for name in earlier}
    stems = {*counts, *(path.stem.casefold() for path in paths)}
    named = {}
    for path in paths:
        parts = full_path(path).parts
        if ending := next((parts[i:] for i in range(len(parts)) if parts[i:] in known), None):
            named[known.pop(ending)] = path
            continue
        name, stem = path.stem, path.stem.casefold()
        counts[stem] = counts.get(stem, 0) + 1
        if counts[stem] > 1:
            while f"{stem}_{counts[stem]}" in stems:
                counts[stem] += 1
            name += f"_{counts[stem]}"
        named[name] = path
    return named


def left_out(sources: Iterable[Path]) -> list[str]:
    """A line for each folder that holds files of no known image type."""
    folders = [_images_of(source)[0].parent for source in sources if source.is_dir()]
    return [
        f"{folder}: left out {len(names):,} file(s) of no known image type: {some_of(names)}"
        for folder in folders
        if (names := [path.name for path in passed_over(folder)])
    ]


def _images_of(source: Path) -> list[Path]:
    if not source.is_dir():
        if not source.exists():
            raise GmiouError(f"{source}: no such image or folder")
        return [source]
    for folder in (source, source / IMAGES):
        if folder.is_dir() and (images := sorted(filter(is_image, folder.iterdir()))):
            return images
    raise GmiouError(f"{source} has no images: name the folder that holds them")
