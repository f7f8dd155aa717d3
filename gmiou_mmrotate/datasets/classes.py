"""A data set's class names."""

from pathlib import Path
from typing import Any

from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.dota.labels import classes_of, read_labels
from gmiou_mmrotate.errors import GmiouError


def check_classes(classes: Any, setting: str) -> tuple[str, ...]:
    if isinstance(classes, str):
        raise GmiouError(f"{setting} is a string: for one class, write ({classes!r},)")
    if len({str(name).casefold() for name in classes}) != len(classes):
        raise GmiouError(f"{setting} names a class twice")
    return tuple(classes)


def folder_classes(root: str | Path) -> tuple[str, ...]:
    if classes := classes_of(map(read_labels, open_folder(root).labels.values())):
        return classes
    raise GmiouError(f"{root} has no labelled object to take the classes from")
