"""Converting data sets: YOLO-OBB and roLabelImg to DOTA, and DOTA to YOLO-OBB."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gmiou_mmrotate.dota.convert import yolo
from gmiou_mmrotate.dota.convert.rolabelimg import read_rolabelimg
from gmiou_mmrotate.dota.convert.sources import Source, open_source
from gmiou_mmrotate.dota.folders import IMAGES, LABELS
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.labels import Labels, classes_of, format_labels, read_labels
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import PARTIAL_SUFFIX

_MOST_FAULTS_SHOWN = 10
_NO_OBJECTS = Labels(np.zeros((0, 4, 2)), [], np.zeros(0, int))


@dataclass
class ConvertSummary:
    source_format: str
    classes: Sequence[str]
    images: Counter[str] = field(default_factory=Counter)  # by subset
    objects: Counter[str] = field(default_factory=Counter)  # by subset
    notes: list[str] = field(default_factory=list)


class _Sample(NamedTuple):
    subset: str
    name: str
    image: Path
    size: tuple[int, int]
    labels: Labels | None  # None in a subset that has no labels


def convert(
    source: Path, out: Path, source_format: str | None = None, classes: Sequence[str] | None = None
) -> ConvertSummary:
    """Convert a data set into the new or empty folder `out`: all of it, or nothing.

    `classes` are YOLO's names in order, for a source that lacks them or a result that needs them.
    """
    if out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise GmiouError(f"{out} is not empty: choose a new output folder")
    data = open_source(source, source_format)
    if data.format == "xml" and classes:
        raise GmiouError("XML files name their own classes: leave out --classes")
    if classes := classes or data.classes:
        classes = _dota_names(classes, unique=True)
    elif data.format == "yolo":
        raise GmiouError(f"{source} has no class names: add data.yaml or classes.txt, or --classes")

    samples = _read_samples(data, classes)
    labelled = [sample.labels for sample in samples if sample.labels]
    summary = ConvertSummary(data.format, classes or classes_of(labelled))
    for sample in samples:
        summary.images[sample.subset] += 1
        summary.objects[sample.subset] += len((sample.labels or _NO_OBJECTS).names)
    for files in data.subsets.values():
        summary.notes += files.warnings()
    with _staged(out) as stage:
        if data.format == "dota":
            changes = _write_yolo(samples, summary.classes, stage)
        else:
            _write_dota(samples, stage)
            empty = sum(labels is _NO_OBJECTS for labels in labelled)
            changes = {"image(s) have no label file, and are background as in YOLO": empty}
    summary.notes += [f"{count:,} {what}" for what, count in changes.items() if count]
    return summary


def _dota_names(names: Sequence[str], unique: bool = False) -> list[str]:
    """DOTA separates fields by spaces, so `small vehicle` becomes `small-vehicle`."""
    joined = [check_file_name("-".join(name.split()), "class") for name in names]
    repeated = [name for name, count in Counter(map(str.casefold, joined)).items() if count > 1]
    if unique and repeated:
        raise GmiouError(f"two classes would both be {repeated[0]!r}: rename one")
    return joined


def _read_samples(data: Source, classes: Sequence[str] | None) -> list[_Sample]:
    samples, faults = [], []
    for subset, files in data.subsets.items():
        for name, image in files.images.items():
            try:
                check_file_name(name, "image")
                with open_scene(image) as scene:
                    size = scene.width, scene.height
                labels = _NO_OBJECTS if files.labels else None
                if name in files.labels:
                    labels = _read_labels(data.format, files.labels[name], classes, size)
                samples.append(_Sample(subset, name, image, size, labels))
            except GmiouError as error:
                faults.append(str(error))
    if len(faults) == 1:
        raise GmiouError(faults[0])
    if faults:
        lines = [f"{len(faults):,} files need mending first:", *faults[:_MOST_FAULTS_SHOWN]]
        raise GmiouError("\n  ".join(lines))
    return samples


def _read_labels(
    source_format: str, path: Path, classes: Sequence[str] | None, size: tuple[int, int]
) -> Labels:
    if source_format == "dota":
        return read_labels(path, classes)
    if source_format == "yolo":
        return yolo.read_yolo(path, classes or (), *size)
    labels = read_rolabelimg(path, *size)
    try:
        return replace(labels, names=_dota_names(labels.names))
    except GmiouError as error:
        raise GmiouError(f"{path}: {error}") from None


def _write_dota(samples: Sequence[_Sample], out: Path) -> None:
    for sample in samples:
        _place_image(sample, out / sample.subset / IMAGES)
        if sample.labels:
            _write(
                out / sample.subset / LABELS / f"{sample.name}.txt", format_labels(sample.labels)
            )


def _write_yolo(samples: Sequence[_Sample], classes: Sequence[str], out: Path) -> Mapping[str, int]:
    moved = difficult = degenerate = 0
    for sample in samples:
        _place_image(sample, out / "images" / sample.subset)
        if labels := sample.labels:
            rows, overhanging = yolo.format_yolo(labels, classes, *sample.size)
            _write(out / "labels" / sample.subset / f"{sample.name}.txt", rows)
            moved += overhanging
            difficult += int(np.count_nonzero(labels.difficulty))
            degenerate += labels.dropped
    subsets = list(dict.fromkeys(sample.subset for sample in samples))
    _write(out / "data.yaml", yolo.format_config(classes, subsets))
    return {
        "object(s) had corners outside the image moved onto its edge, as YOLO needs": moved,
        "difficult or truncated object(s) are now ordinary: YOLO has no such mark": difficult,
        "object(s) have no area and are left out": degenerate,
    }


def _write(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())


def _place_image(sample: _Sample, folder: Path) -> None:
    """A hard link costs no space and, unlike a symbolic one, survives the source being moved."""
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{sample.name}{sample.image.suffix}"
    try:
        os.link(sample.image.resolve(), target)
    except FileExistsError:
        raise GmiouError(
            f"{sample.image} differs from another name only in case: rename it"
        ) from None
    except OSError:
        shutil.copyfile(sample.image, target)


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """Build in a hidden folder inside `out`, which may be a mount point, and then move it up."""
    stage, existed = out / f".convert{PARTIAL_SUFFIX}", out.exists()
    shutil.rmtree(stage, ignore_errors=True)
    try:
        stage.mkdir(parents=True)
        yield stage
        for path in list(stage.iterdir()):
            path.rename(out / path.name)
    except OSError as error:
        error.filename = str(out)
        raise
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                out.rmdir()
