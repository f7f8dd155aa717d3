"""Which of a folder's files are images."""

from pathlib import Path

from gmiou_mmrotate.dota.names import by_stem

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".j2k", ".vrt", ".img", ".ntf", ".nitf")
_LITTER = ("thumbs.db", "desktop.ini")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES + RASTER_SUFFIXES and not path.name.startswith(".")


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
