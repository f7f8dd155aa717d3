"""Finding the scenes and labels in a DOTA download, wherever its archives were unpacked."""

import filecmp
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from gmiou_mmrotate.dota.folders import DataFolder, pair_files, walk
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.errors import GmiouError

# Each subset, and the names that its folder goes by.
_SUBSETS = {
    "train": ("train",),
    "val": ("val",),
    "test": ("test", "test-dev"),
    "test-challenge": ("test-challenge",),
}
_LABEL_FOLDER = re.compile(r"label|dota-v", re.IGNORECASE)
# The download also holds each object's upright box, in files of the same names and format.
_UPRIGHT_FOLDER = re.compile(r"hbb|task2|reclabel", re.IGNORECASE)
_VERSION = re.compile(r"v(\d\.\d)", re.IGNORECASE)
_UNNAMED_VERSION = "1.0"  # the only one whose archive does not say


def open_download(root: Path, version: str | None = None) -> dict[str, DataFolder]:
    """The subsets of a download, with the oriented labels of `version`, or of the oldest there."""
    present = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    folders = {
        subset: [present[name] for name in names if name in present]
        for subset, names in _SUBSETS.items()
    }
    if not any(folders.values()):
        raise GmiouError(f"{root} has no train, val or test folder: name the one that holds them")
    # On Google Drive the test scenes are in a folder called "images".
    if not folders["test"] and "images" in present:
        folders["test"] = [present["images"]]
    files = {subset: [f for p in paths for f in walk(p)] for subset, paths in folders.items()}
    labels = {subset: _labels_by_version(root, files[subset]) for subset in files}
    version = version or min((v for found in labels.values() for v in found), default="1.0")

    subsets = {}
    for subset in filter(folders.get, folders):
        folder = folders[subset][0]
        images = _by_stem(filter(is_image, files[subset]))
        _check_unpacked(files[subset], images)
        if not images:
            raise GmiouError(f"{folder} has no images: download and unzip its parts there")
        if version in labels[subset]:
            subsets[subset] = pair_files(images, _by_stem(labels[subset][version]))
        elif subset.startswith("test"):
            subsets[subset] = DataFolder(images, {})
        else:
            raise GmiouError(
                f"{folder} has no oriented v{version} labels: "
                f"unzip them in {folder / f'labelTxt-v{version}'}"
            )
    return subsets


def _labels_by_version(root: Path, files: Iterable[Path]) -> dict[str, list[Path]]:
    labels: dict[str, list[Path]] = {}
    for path in files:
        where = str(path.parent.relative_to(root))
        is_label = path.suffix.lower() == ".txt" and _LABEL_FOLDER.search(where)
        if is_label and not _UPRIGHT_FOLDER.search(where):
            version = [_UNNAMED_VERSION, *_VERSION.findall(where)][-1]
            labels.setdefault(version, []).append(path)
    return labels


def _by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """The download holds one part twice, so true copies are fine."""
    found: dict[str, Path] = {}
    for path in paths:
        first = found.setdefault(path.stem, path)
        if first != path and not filecmp.cmp(first, path):
            raise GmiouError(f"{first} and {path} differ but share a name: remove one")
    return dict(sorted(found.items()))


def _check_unpacked(files: Iterable[Path], images: dict[str, Path]) -> None:
    """Test scenes have no labels whose loss of a partner would show a part to be missing."""
    for path in files:
        if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                members = list(map(Path, archive.namelist()))
            if any(is_image(member) and member.stem not in images for member in members):
                raise GmiouError(f"{path} is not unpacked: unzip it where it is")
