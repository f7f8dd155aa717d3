"""Writing a data set that Ultralytics trains on."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.formats.yolo.edges import visible_corners
from gmiou_mmrotate.dota.convert.label_set import Sample
from gmiou_mmrotate.dota.folders import subset_of
from gmiou_mmrotate.dota.images.copying import copy_image
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.files import write_atomically

# Ultralytics skips a whole image if one corner lies further outside it than this.
_OVERHANG = 0.01


def write(samples: Sequence[Sample], classes: Sequence[str], out: Path) -> list[str]:
    numbers = {name.casefold(): number for number, name in enumerate(classes)}
    changes: Counter[str] = Counter()
    for sample in samples:
        copy_image(sample.image, sample.name, out / "images" / sample.subset)
        if labels := sample.labels:
            rows, cut, outside = _format_rows(labels, sample.size, numbers)
            write_atomically(out / "labels" / sample.subset / f"{sample.name}.txt", rows)
            changes["object(s) are cut at the image's edge, as YOLO needs"] += cut
            changes["object(s) lie outside their image and are left out"] += outside
            difficult = int(np.count_nonzero(labels.difficulty))
            changes["difficult object(s) are now ordinary: YOLO has no such mark"] += difficult
    subsets: dict[str, list[str]] = {}
    for name in filter(None, dict.fromkeys(sample.subset for sample in samples)):
        subsets.setdefault(subset_of(name) or name, []).append(f"images/{name}")
    entries = {key: folders if folders[1:] else folders[0] for key, folders in subsets.items()}
    config = {**entries, "names": dict(enumerate(classes))}
    write_atomically(out / "data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    notes = [f"{count:,} {what}" for what, count in changes.items() if count]
    if missing := [subset for subset in ("train", "val") if subset not in subsets]:
        notes.append(f"data.yaml has no {' or '.join(missing)}: add what Ultralytics is to use")
    return notes


def _format_rows(
    labels: Labels, size: tuple[int, int], numbers: dict[str, int]
) -> tuple[str, int, int]:
    """A file's text, how many objects were cut at the image's edge, and how many lie beyond it.

    `numbers` holds the number of each class by its case-folded name.
    """
    overhanging = (np.abs(labels.polygons / size - 0.5) > 0.5 + _OVERHANG).any((1, 2))
    rows = []
    for name, quad, cut in zip(labels.names, labels.polygons, overhanging, strict=True):
        if (corners := visible_corners(quad, size) if cut else quad) is not None:
            fractions = (corners / size).ravel().tolist()
            rows.append(f"%d {text.CORNERS_FORMAT}\n" % (numbers[name.casefold()], *fractions))
    outside = len(labels.names) - len(rows)
    return "".join(rows), int(overhanging.sum()) - outside, outside
