"""Which files are images, and what they are called."""

import filecmp
from collections.abc import Iterable
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".j2k", ".vrt", ".img", ".ntf", ".nitf")
_LITTER = ("thumbs.db", "desktop.ini")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES + RASTER_SUFFIXES and not path.name.startswith(".")


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """Name images or label files by their stems. Only copies of one file may share a name."""
    found: dict[str, Path] = {}
    for path in paths:
        first = found.setdefault(path.stem, path)
        if first != path and not (first.name == path.name and filecmp.cmp(first, path, False)):
            raise GmiouError(f"{first} and {path} differ but share a name: rename or remove one")
    return found


def find_images(folder: Path | str) -> dict[str, Path]:
    """A folder's images by stem, sorted. Hidden files are skipped."""
    return by_stem(sorted(filter(is_image, Path(folder).iterdir()), key=lambda path: path.name))


def passed_over(folder: Path) -> list[Path]:
    """A folder's files that are not read as images, but for labels, world files and the like."""
    files = [path for path in sorted(folder.glob("[!.]*")) if not path.is_dir()]
    images = {path.stem for path in files if is_image(path)}

    def accompanies_an_image(name: str) -> bool:
        return any(name[:end] in images for end, letter in enumerate(name) if letter == ".")

    return [p for p in files if not (accompanies_an_image(p.name) or p.name.lower() in _LITTER)]
