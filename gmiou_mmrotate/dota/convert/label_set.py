"""What passes between a conversion and a label format."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gmiou_mmrotate.dota.folders import DataFolder
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.dota.text import check_file_name, is_number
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
    changes: Mapping[str, int] = {}  # What `read` had to change, counted as it goes.


class Options(NamedTuple):
    """What the user says of a source that does not say it itself."""

    classes: Sequence[str] = ()
    class_field: str | None = None


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Put a file, or an object in it, in front of any fault in the values found there."""
    try:
        yield
    except GmiouError as error:
        raise type(error)(f"{place}: {error}") from None
    except KeyError as error:
        raise GmiouError(f"{place}: {error} is missing") from None
    except (ValueError, OverflowError) as error:
        raise GmiouError(f"{place}: {error}") from None
    except (TypeError, AttributeError) as error:
        raise GmiouError(f"{place}: a value is of the wrong kind ({error})") from None


def check_drawn_on(sides: Sequence[object], sample: Sample) -> None:
    """Labels must state their image's size, or none. Some tools write 0 or -1 for none."""
    stated = [str(side).strip() for side in sides]
    known = all(is_number(side) and float(side) > 0 for side in stated)
    if known and tuple(map(float, stated)) != sample.size:
        raise GmiouError(
            f"it labels an image of {' x '.join(stated)} px, but {sample.image.name} has "
            f"{sample.size[0]} x {sample.size[1]}: undo any resizing or EXIF rotation"
        )


def difficulty_of(value: object) -> int:
    levels = {"": 0, "none": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1, "2": 2}
    if (level := str(value).strip().lower().removesuffix(".0")) not in levels:
        raise ValueError(f"difficult is {level[:40]!r}, not 0 or 1")
    return levels[level]


def class_name(name: str) -> str:
    """DOTA separates fields by spaces, so `small vehicle` becomes `small-vehicle`."""
    if not name.strip():
        raise GmiouError("a class has no name: give it one")
    return check_file_name("-".join(unicodedata.normalize("NFC", name).split()), "class")


def class_list(names: Sequence[str], origin: object) -> list[str]:
    """`origin` is the file or option that gave the names, for messages."""
    classes: dict[str, str] = {}
    with reading(origin):
        for name in map(class_name, names):
            if name.casefold() in classes:
                raise GmiouError(f"two classes would both be {name.casefold()!r}: rename one")
            classes[name.casefold()] = name
    return list(classes.values())
