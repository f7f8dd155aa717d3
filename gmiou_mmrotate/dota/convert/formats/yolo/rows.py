"""A label file: `class x1 y1 ... x4 y4` for each object, in fractions of the image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.label_set import Sample
from gmiou_mmrotate.dota.labels import MAX_LABEL_LINES, Labels, make_labels
from gmiou_mmrotate.errors import UnknownFormatError


def read_rows(path: Path, sample: Sample, classes: Sequence[str]) -> Labels:
    rows = []
    for number, line in enumerate(text.read_lines(path, MAX_LABEL_LINES), 1):
        if not (fields := line.split()) or fields[0].startswith("#"):
            continue
        # CVAT may add a track's number.
        if len(fields) != 9 and not (len(fields) == 10 and _is_tracked(fields)):
            kind = ": this is an upright box, not an oriented one" if len(fields) == 5 else ""
            cause = f"found {len(fields)} field(s), expected class x1 y1 ... x4 y4{kind}"
            raise text.line_error(path, number, UnknownFormatError(cause))
        try:
            rows.append(_parse_row(fields[:9], len(classes)))
        except ValueError as error:
            raise text.line_error(path, number, error) from None
    corners = np.array([row[1:] for row in rows]).reshape(-1, 4, 2) * sample.size
    return make_labels(corners.round(4), [classes[int(row[0])] for row in rows], [0] * len(rows))


def _is_tracked(fields: Sequence[str]) -> bool:
    return text.is_number(fields[8]) and fields[9].isdecimal()


def _parse_row(fields: Sequence[str], class_count: int) -> list[float]:
    row = text.parse_numbers(fields)
    if not (row[0].is_integer() and 0 <= row[0] < class_count):
        raise ValueError(f"class {fields[0]} has no name: the names are for 0 to {class_count - 1}")
    if not all(-1 < value < 2 for value in row[1:]):
        raise ValueError("corners must be fractions of the image's width and height, not pixels")
    return row
