"""Finding the scenes and labels of a DOTA release, wherever its archives were unpacked."""

import atexit
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo, is_zipfile

from gmiou_mmrotate.dota.folders import IMAGES, DataFolder, pair_files, subset_folders, walk
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.dota.labels import Labels, all_upright, read_labels
from gmiou_mmrotate.dota.names import by_stem
from gmiou_mmrotate.errors import GmiouError

_LABEL_FOLDER = re.compile(r"label|dota-v", re.IGNORECASE)
# A release also holds each object's upright box, in files of the same names and format.
_UPRIGHT = re.compile(r"hbb|task2|reclabel", re.IGNORECASE)
_VERSION = re.compile(r"v(\d\.\d)", re.IGNORECASE)
_UNNAMED_VERSION = "1.0"  # the only one whose archive does not say


class _Subset(DataFolder):
    def warnings(self) -> list[str]:
        lines = super().warnings()
        if all_upright(self._readable_labels()):
            folder = next(iter(self.labels.values())).parent
            lines.append(
                f"every box in {folder} is upright: check that these are the oriented labels"
            )
        return lines

    def _readable_labels(self) -> Iterator[Labels]:
        for path in self.labels.values():
            with suppress(GmiouError, OSError):  # Splitting reports it.
                yield read_labels(path)


def open_release(root: Path, version: str | None = None) -> dict[str, DataFolder]:
    """The subsets of a release, with the oriented labels of `version`, or of the oldest there."""
    if not (folders := subset_folders(root)):
        raise GmiouError(f"{root} has no train, val or test folder: name the one that holds them")
    files = {subset: [f for p in paths for f in walk(p)] for subset, paths in folders.items()}
    # On Google Drive, v1.0's test scenes are in a folder called "images".
    if (root / IMAGES).is_dir():
        elsewhere = {f.stem for subset in files if subset != "test" for f in files[subset]}
        if more := [f for f in walk(root / IMAGES) if not (is_image(f) and f.stem in elsewhere)]:
            folders.setdefault("test", [root / IMAGES])
            files.setdefault("test", []).extend(more)
    labels = {subset: _labels_by_version(root, files[subset]) for subset in files}
    version = version or min((v for found in labels.values() for v in found), default="1.0")

    subsets: dict[str, DataFolder] = {}
    for subset, (folder, *_) in folders.items():
        images = dict(sorted(by_stem(filter(is_image, files[subset])).items()))
        archives = _list_archives(files[subset])
        _check_unpacked(archives, images)
        if not images:
            raise GmiouError(f"{folder} has no images: download and unzip its parts there")
        if version in labels[subset]:
            paired = pair_files(images, by_stem(_oriented(labels[subset][version], archives)))
            subsets[subset] = _Subset(paired.images, paired.labels, unpaired=paired.unpaired)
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
        if is_label and not _UPRIGHT.search(where):
            version = [_UNNAMED_VERSION, *_VERSION.findall(where)][-1]
            labels.setdefault(version, []).append(path)
    return labels


def _list_archives(files: Iterable[Path]) -> dict[Path, list[ZipInfo]]:
    archives = {}
    for path in files:
        if path.suffix.lower() == ".zip" and is_zipfile(path):
            with _open_archive(path) as archive:
                archives[path] = archive.infolist()
    return archives


@contextmanager
def _open_archive(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except (BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise GmiouError(f"{path}: {error}: download it again") from None


def _oriented(labels: Sequence[Path], archives: dict[Path, list[ZipInfo]]) -> list[Path]:
    """The label files, with each that came from an upright archive taken from its twin instead.

    v1.5's two archives hold the same names and no folder, so one unzips over the other. The
    release is left as it is: the oriented files go to a folder that lasts as long as the process.
    """
    upright = {
        path.parent / member.filename: member.CRC
        for path, members in archives.items()
        if _UPRIGHT.search(path.name)
        for member in members
    }
    found = {path: path for path in labels}
    wrong = {
        path
        for path in labels
        if path in upright and upright[path] == zlib.crc32(path.read_bytes())
    }
    for path, members in archives.items():
        twins = [member for member in members if path.parent / member.filename in wrong]
        if twins and not _UPRIGHT.search(path.name):
            aside = tempfile.mkdtemp(prefix=f"{path.stem}-")
            atexit.register(shutil.rmtree, aside, ignore_errors=True)
            with _open_archive(path) as archive:
                for member in twins:
                    found[path.parent / member.filename] = Path(archive.extract(member, aside))
    return list(found.values())


def _check_unpacked(archives: dict[Path, list[ZipInfo]], images: dict[str, Path]) -> None:
    """Test scenes have no labels whose loss of a partner would show a part to be missing."""
    for path, members in archives.items():
        names = (Path(member.filename) for member in members)
        if any(is_image(name) and name.stem not in images for name in names):
            raise GmiouError(f"{path} is not unpacked: unzip it where it is")
