"""The table of label formats. To add one, write its module here and give it a row."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gmiou_mmrotate.dota.convert.formats import coco, dota, gis, labelme, xml, yolo
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Options, Sample
from gmiou_mmrotate.dota.geo.layers import SUFFIXES


class LabelFormat(NamedTuple):
    title: str
    summary: str  # for those whose labels are in no known format
    # Takes the source, which is a folder or one file, and every file in it.
    recognises: Callable[[Path, Sequence[Path]], bool]
    find: Callable[[Path, Sequence[Path], Options], LabelSet]
    # Takes the samples, the classes and an empty folder. Returns notes on what it had to change.
    write: Callable[[Sequence[Sample], Sequence[str], Path], list[str]] | None = None
    option: str | None = None  # the one of `Options` that `find` takes


FORMATS = {
    "yolo": LabelFormat(
        "YOLO-OBB",
        "YOLO-OBB (labels/ beside images/)",
        yolo.recognises,
        yolo.find,
        yolo.write,
        "classes",
    ),
    "xml": LabelFormat(
        "XML", "roLabelImg's, CVAT's, DIOR-R's and HRSC2016's XML", xml.recognises, xml.find
    ),
    "coco": LabelFormat("COCO", "COCO's polygons and boxes", coco.recognises, coco.find),
    "labelme": LabelFormat(
        "LabelMe",
        "LabelMe's and X-AnyLabeling's JSON",
        labelme.recognises,
        labelme.find,
        labelme.write,
    ),
    "gis": LabelFormat(
        "GIS",
        f"GIS layers ({', '.join(SUFFIXES)}) with their rasters",
        gis.recognises,
        gis.find,
        option="class_field",
    ),
    "dota": LabelFormat(
        "DOTA", "DOTA (labelTxt/ beside images/)", dota.recognises, dota.find, dota.write, "classes"
    ),
}
