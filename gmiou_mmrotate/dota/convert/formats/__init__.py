"""The table of label formats. To add one, write its module here and give it a row."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gmiou_mmrotate.dota.convert.formats import dota, voc, yolo
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Sample


class LabelFormat(NamedTuple):
    title: str
    # Both take the source, which is a folder or one file, and every file in it.
    recognises: Callable[[Path, Sequence[Path]], bool]
    find: Callable[[Path, Sequence[Path]], LabelSet]
    # Takes the samples, the classes and an empty folder, and counts the changes that it made.
    write: Callable[[Sequence[Sample], Sequence[str], Path], dict[str, int]] | None = None


FORMATS = {
    "yolo": LabelFormat("YOLO-OBB", yolo.recognises, yolo.find, yolo.write),
    "xml": LabelFormat("roLabelImg", voc.recognises, voc.find),
    "dota": LabelFormat("DOTA", dota.recognises, dota.find, dota.write),
}
