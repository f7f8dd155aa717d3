"""One conversion: choose the format, read every label, then write."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.convert.class_edits import ClassEdits
from gmiou_mmrotate.dota.convert.formats import FORMATS, LabelFormat
from gmiou_mmrotate.dota.convert.label_set import (
    LabelSet,
    Options,
    Sample,
    class_list,
)
from gmiou_mmrotate.dota.convert.output import filling
from gmiou_mmrotate.dota.folders import walk
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.labels import Labels, all_upright, classes_of, order_classes
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.errors import GmiouError, UnknownFormatError

_MOST_FAULTS_SHOWN = 10
_NO_LABEL_FILE = Labels(np.zeros((0, 4, 2)), [], np.zeros(0, int))
_FORMATS_READ = f"gmiou convert reads {'; '.join(row.summary for row in FORMATS.values())}"


@dataclass
class ConvertSummary:
    direction: str
    classes: Sequence[str]
    images: Counter[str]  # by subset
    objects: Counter[str]  # by subset
    notes: list[str]


def convert(
    source: Path,
    out: Path,
    source_format: str | None = None,
    classes: Sequence[str] | None = None,
    *,
    to: str | None = None,
    class_field: str | None = None,
    drop: Sequence[str] = (),
    rename: Sequence[tuple[str, str]] = (),
) -> ConvertSummary:
    """Convert a data set into the new or empty folder `out`: all of it, or nothing.

    Args:
        classes: YOLO's names in order, for a source that lacks them or a result that needs them.
        to: The result's format. By default DOTA becomes YOLO-OBB, and every other format DOTA.
        class_field: The attribute of a GIS layer that holds the class.
        drop: Classes whose objects are left out.
        rename: Pairs of a class and its new name.
    """
    edits = ClassEdits(drop, rename)
    options = Options(class_list(classes or (), "--classes"), class_field)
    _check_outside(out, source)
    with filling(out) as stage:
        files = [source] if source.is_file() else walk(source)
        try:
            given = _recognise(source, files, source_format)
            for name, value in options._asdict().items():
                if value and name != given.option:
                    flag = name.replace("_", "-")
                    raise GmiouError(f"{given.title} labels take no --{flag}: leave it out")
            data = given.find(source, files, options)
        except UnknownFormatError as error:
            raise GmiouError(f"{error}. {_FORMATS_READ}") from None
        for folder in {
            p.parent for subset in data.subsets.values() for p in subset.images.values()
        }:
            _check_outside(out, folder)
        samples = _read_samples(data)
        found = data.classes or classes_of(sample.labels for sample in samples if sample.labels)
        classes = edits.classes(found)
        samples = [s._replace(labels=edits.apply(s.labels)) if s.labels else s for s in samples]
        classes = classes if data.classes else order_classes(classes)
        wanted = FORMATS[to or ("yolo" if given is FORMATS["dota"] else "dota")]
        assert wanted.write
        changes = wanted.write(samples, classes, stage)

    images, objects = Counter(sample.subset for sample in samples), Counter[str]()
    for sample in samples:
        objects[sample.subset] += len(sample.labels.names) if sample.labels else 0
    notes = [*_notes(data, samples), *edits.notes(), *changes]
    if given is FORMATS["dota"] and not to:
        notes.append(f"gmiou train needs no conversion: give it --data {source}")
    return ConvertSummary(f"{given.title} to {wanted.title}", classes, images, objects, notes)


def _check_outside(out: Path, folder: Path) -> None:
    """The next program to read the source would take our copies for images of its own."""
    if out.resolve().is_relative_to(folder.resolve()):
        raise GmiouError(f"{out} lies in the source, {folder}: choose an output folder outside it")


def _recognise(source: Path, files: Sequence[Path], name: str | None) -> LabelFormat:
    found = [key for key in ([name] if name else FORMATS) if FORMATS[key].recognises(source, files)]
    if len(found) > 1 and "gis" in found:
        found.remove("gis")  # Beside other labels, a layer is a footprint or an area of interest.
    if len(found) > 1:
        raise GmiouError(f"{source} seems to hold {' and '.join(found)} labels: choose with --from")
    if not found:
        kind = f"{FORMATS[name].title} labels" if name else "labels of a known format"
        raise UnknownFormatError(f"{source} has no images with {kind}")
    return FORMATS[found[0]]


def _read_samples(data: LabelSet) -> list[Sample]:
    samples, faults, advice = [], [], []
    for subset, files in data.subsets.items():
        for name, image in files.images.items():
            try:
                check_file_name(name, "image")
                with open_scene(image) as scene:
                    sample = Sample(subset, name, image, (scene.width, scene.height))
                labels = _NO_LABEL_FILE if files.labels else None
                if name in files.labels:
                    labels = data.read(files.labels[name], sample)
                samples.append(sample._replace(labels=labels))
            except GmiouError as error:
                faults.append(str(error))
                if isinstance(error, UnknownFormatError):
                    advice = [_FORMATS_READ]
    faults = list(dict.fromkeys(faults))  # An image may be in two subsets.
    if len(faults) == 1:
        raise GmiouError(". ".join(faults + advice))
    if faults:
        lines = [f"{len(faults):,} files need mending first:", *faults[:_MOST_FAULTS_SHOWN]]
        raise GmiouError("\n  ".join(lines + advice))
    return samples


def _notes(data: LabelSet, samples: Sequence[Sample]) -> Iterator[str]:
    yield from data.notes
    for subset, files in data.subsets.items():
        yield from files.warnings()
        labels = [sample.labels for sample in samples if sample.subset == subset and sample.labels]
        where = subset or "the data set"
        if not labels:
            yield f"{where} has no labels"
        elif not any(image.names for image in labels):
            yield f"{where} has no objects: its label files list none"
        elif all_upright(labels):
            yield f"every box in {where} is upright: check that these are the oriented labels"
    labels = [sample.labels for sample in samples if sample.labels]
    uses = Counter(sample.image for sample in samples)
    counts = {
        **data.changes,
        "image(s) have no label file, and are background": sum(x is _NO_LABEL_FILE for x in labels),
        "object(s) have no area and are left out": sum(image.dropped for image in labels),
        "image(s) are in more than one subset": sum(count > 1 for count in uses.values()),
    }
    yield from (f"{count:,} {what}" for what, count in counts.items() if count)
