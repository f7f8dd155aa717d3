"""The table of label formats. To add one, write its module here and give it a row."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gmiou_mmrotate.dota.convert.formats import dota, voc, yolo
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Sample


class LabelFormat(NamedTuple):
    title: str
    summary: str  # for those whose labels are in no known format
    # Takes the source, which is a folder or one file, and every file in it.
    recognises: Callable[[Path, Sequence[Path]], bool]
    # Takes the same, and the classes that the user gave, if any.
    find: Callable[[Path, Sequence[Path], Sequence[str]], LabelSet]
    # Takes the samples, the classes and an empty folder. Returns notes on what it had to change.
    write: Callable[[Sequence[Sample], Sequence[str], Path], list[str]] | None = None


FORMATS = {
    "yolo": LabelFormat(
        "YOLO-OBB", "YOLO-OBB (labels/ beside images/)", yolo.recognises, yolo.find, yolo.write
    ),
    "xml": LabelFormat(
        "VOC XML", "roLabelImg's and CVAT's Pascal VOC XML", voc.recognises, voc.find
    ),
    "dota": LabelFormat(
        "DOTA", "DOTA (labelTxt/ beside images/)", dota.recognises, dota.find, dota.write
    ),
}
