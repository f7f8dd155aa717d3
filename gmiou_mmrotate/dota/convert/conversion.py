"""One conversion: choose the format, read every label, then write."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.convert.formats import FORMATS
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Sample, class_name
from gmiou_mmrotate.dota.convert.output import staged
from gmiou_mmrotate.dota.folders import walk
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.labels import Labels, classes_of
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.errors import GmiouError

_MOST_FAULTS_SHOWN = 10
_NO_OBJECTS = Labels(np.zeros((0, 4, 2)), [], np.zeros(0, int))


@dataclass
class ConvertSummary:
    direction: str
    classes: Sequence[str]
    images: Counter[str] = field(default_factory=Counter)  # by subset
    objects: Counter[str] = field(default_factory=Counter)  # by subset
    notes: list[str] = field(default_factory=list)


def convert(
    source: Path, out: Path, source_format: str | None = None, classes: Sequence[str] | None = None
) -> ConvertSummary:
    """Convert a data set into the new or empty folder `out`: all of it, or nothing.

    `classes` are YOLO's names in order, for a source that lacks them or a result that needs them.
    """
    if out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise GmiouError(f"{out} is not empty: choose a new output folder")
    files = [source] if source.is_file() else walk(source)
    names = [source_format] if source_format else FORMATS
    found = [name for name in names if FORMATS[name].recognises(source, files)]
    if not found:
        raise GmiouError(f"{source} has no labels: expected labels/, XML files or labelTxt/")
    if len(found) > 1:
        raise GmiouError(f"{source} seems to hold {' and '.join(found)} labels: choose with --from")
    given, wanted = FORMATS[found[0]], FORMATS["yolo" if found == ["dota"] else "dota"]
    assert wanted.write
    data = given.find(source, files)
    classes = [class_name(name) for name in classes or data.classes or ()]
    if repeated := [name for name, n in Counter(map(str.casefold, classes)).items() if n > 1]:
        raise GmiouError(f"two classes would both be {repeated[0]!r}: rename one")

    samples = _read_samples(data, classes or None)
    labelled = [sample.labels for sample in samples if sample.labels]
    summary = ConvertSummary(f"{given.title} to {wanted.title}", classes or classes_of(labelled))
    for sample in samples:
        summary.images[sample.subset] += 1
        summary.objects[sample.subset] += len((sample.labels or _NO_OBJECTS).names)
    summary.notes += [note for subset in data.subsets.values() for note in subset.warnings()]
    with staged(out) as stage:
        changes = wanted.write(samples, summary.classes, stage)
    empty = sum(labels is _NO_OBJECTS for labels in labelled)
    changes["image(s) have no label file, and are background as in YOLO"] = empty
    summary.notes += [f"{count:,} {what}" for what, count in changes.items() if count]
    return summary


def _read_samples(data: LabelSet, classes: Sequence[str] | None) -> list[Sample]:
    samples, faults = [], []
    for subset, files in data.subsets.items():
        for name, image in files.images.items():
            try:
                check_file_name(name, "image")
                with open_scene(image) as scene:
                    sample = Sample(subset, name, image, (scene.width, scene.height))
                labels = _NO_OBJECTS if files.labels else None
                if name in files.labels:
                    labels = data.read(files.labels[name], sample, classes)
                samples.append(sample._replace(labels=labels))
            except GmiouError as error:
                faults.append(str(error))
    if len(set(faults)) == 1:
        raise GmiouError(faults[0])
    if faults:
        lines = [f"{len(faults):,} files need mending first:", *faults[:_MOST_FAULTS_SHOWN]]
        raise GmiouError("\n  ".join(lines))
    return samples
