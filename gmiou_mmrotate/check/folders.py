"""Reading every image and label of a folder, and noting each fault where training stops at one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from gmiou_mmrotate.dota.folders import DataFolder, open_folder
from gmiou_mmrotate.dota.images import read_image
from gmiou_mmrotate.dota.labels import Labels, read_labels
from gmiou_mmrotate.dota.tiles import parse_tile_name
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.parallel import default_workers, map_ahead

_THUMBNAIL_SIDE = 24
# In grey levels. Two thumbnails of one image differ by no more, however it was saved.
_NOISE = 3
# With less contrast than this, thumbnails of different images look alike too.
_CONTRAST = 8
_MOST_THREADS = 4  # each holds a whole image
_NO_LABELS = Labels(np.zeros((0, 4, 2)), [], np.zeros(0, np.int64))


@dataclass(frozen=True)
class Sample:
    """An image that could be read, with its labels. `digest` is None if it is of one colour."""

    path: Path
    width: int
    height: int
    labels: Labels
    digest: bytes | None
    thumbnail: np.ndarray

    @property
    def long_side(self) -> int:
        return max(self.width, self.height)


@dataclass(frozen=True)
class Contents:
    root: Path
    folder: DataFolder
    samples: list[Sample]
    faults: list[str]

    @property
    def tiled(self) -> bool:
        return bool(self.folder.tile_sizes)


def read_contents(root: Path, classes: Sequence[str] | None = None) -> Contents:
    """With `classes`, a label of any other class is a fault."""
    folder = open_folder(root)
    threads = min(default_workers(), _MOST_THREADS)
    read = map_ahead(partial(_read, folder, classes), folder.images, threads)
    results = list(tqdm(read, root.name, len(folder.images), unit="image", disable=None))
    samples = [result for result in results if isinstance(result, Sample)]
    return Contents(
        root, folder, samples, [result for result in results if isinstance(result, str)]
    )


def _read(folder: DataFolder, classes: Sequence[str] | None, name: str) -> Sample | str:
    path = folder.images[name]
    try:
        labels = read_labels(folder.labels[name], classes) if folder.labels else _NO_LABELS
        image = np.ascontiguousarray(read_image(path))
    except GmiouError as error:
        return str(error)
    except OSError as error:
        return f"{error.filename}: {error.strerror}"
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    thumbnail = cv2.resize(grey, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).ravel()
    digest = hashlib.sha256(image.data).digest() if np.ptp(grey) else None
    return Sample(path, grey.shape[1], grey.shape[0], labels, digest, thumbnail)


def shared_images(train: Contents, held_out: Contents) -> list[tuple[Path, Path]]:
    """Pairs (held out, trained on) that show the same picture, under any name and in any format."""
    by_digest = {sample.digest: sample for sample in train.samples if sample.digest}
    pairs = {s.path: by_digest[s.digest].path for s in held_out.samples if s.digest in by_digest}
    trained = _by_size(train)
    for size, samples in _by_size(held_out).items():
        if size in trained:
            pairs = {**dict(_look_alikes(samples, trained[size])), **pairs}
    return sorted(pairs.items())


def _by_size(contents: Contents) -> dict[tuple[int, int], list[Sample]]:
    groups = defaultdict(list)
    for sample in contents.samples:
        if sample.thumbnail.std() >= _CONTRAST:
            groups[sample.width, sample.height].append(sample)
    return groups


def _look_alikes(asked: list[Sample], known: list[Sample]) -> Iterator[tuple[Path, Path]]:
    # Centred, so that float32 keeps the small distances.
    table = np.array([sample.thumbnail for sample in known], np.float32) - 128
    half_norms = (table * table).sum(1) / 2
    for start in range(0, len(asked), 256):
        batch = asked[start : start + 256]
        rows = np.array([sample.thumbnail for sample in batch], np.float32) - 128
        nearest = (rows @ table.T - half_norms).argmax(1)
        for row in np.flatnonzero(np.abs(rows - table[nearest]).max(1) <= _NOISE):
            yield batch[row].path, known[nearest[row]].path


def shared_scenes(train: Contents, held_out: Contents) -> list[str]:
    """The scenes that have tiles on both sides, going by their names."""
    if not (train.tiled and held_out.tiled):
        return []
    first, second = (
        {parse_tile_name(name).scene for name in contents.folder.images}
        for contents in (train, held_out)
    )
    return sorted(first & second)
