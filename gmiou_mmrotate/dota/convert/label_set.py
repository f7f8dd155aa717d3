"""What passes between a conversion and a label format."""

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gmiou_mmrotate.dota.folders import DataFolder
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.errors import GmiouError


class Sample(NamedTuple):
    subset: str
    name: str
    image: Path
    size: tuple[int, int]
    labels: Labels | None = None  # None in a subset that has no labels


class LabelSet(NamedTuple):
    """A data set's files, before any label is read.

    In a subset that has labels, an image with no label file is background.
    """

    subsets: dict[str, DataFolder]  # A set that is not divided has one, named "".
    read: Callable[[Path, Sample], Labels]  # takes a label file and its image
    classes: Sequence[str] = ()  # in order, unless the labels alone tell them
    notes: Sequence[str] = ()


class UnknownFormatError(GmiouError):
    """Labels of a kind that we do not read. The conversion adds the list of those that we do."""


def class_name(name: str) -> str:
    """DOTA separates fields by spaces, so `small vehicle` becomes `small-vehicle`."""
    return check_file_name("-".join(unicodedata.normalize("NFC", name).split()), "class")


def class_list(names: Sequence[str], origin: object) -> list[str]:
    """`origin` is the file or option that gave the names, for messages."""
    classes: dict[str, str] = {}
    try:
        for name in map(class_name, names):
            if name.casefold() in classes:
                raise GmiouError(f"two classes would both be {name.casefold()!r}: rename one")
            classes[name.casefold()] = name
    except GmiouError as error:
        raise GmiouError(f"{origin}: {error}") from None
    return list(classes.values())
