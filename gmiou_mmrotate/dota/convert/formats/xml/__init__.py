"""An XML file for each image, in one of the dialects that have a module here."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from gmiou_mmrotate.dota.convert.formats.xml import hrsc, voc
from gmiou_mmrotate.dota.convert.label_set import (
    LabelSet,
    Options,
    Sample,
    check_drawn_on,
    class_name,
    difficulty_of,
    reading,
)
from gmiou_mmrotate.dota.convert.pairing import named_as_images, pair
from gmiou_mmrotate.dota.labels import Labels, make_labels
from gmiou_mmrotate.errors import GmiouError, UnknownFormatError

MAX_XML_BYTES = 100_000_000

_DIALECTS = {"annotation": voc, "HRSC_Image": hrsc}


def recognises(source: Path, files: Sequence[Path]) -> bool:
    return bool(named_as_images(_xml_files(files), files))


def _xml_files(files: Sequence[Path]) -> list[Path]:
    # GDAL leaves `.aux.xml` files beside images.
    return [p for p in files if p.suffix.lower() == ".xml" and not p.name.endswith(".aux.xml")]


def find(root: Path, files: Sequence[Path], options: Options) -> LabelSet:
    # DIOR labels each image twice, and HRSC2016 repeats its labelled images in Train and Test.
    folders = {folder for parent in {path.parent for path in files} for folder in parent.parts}
    if "Oriented Bounding Boxes" in folders:
        files = [path for path in files if path.parent.name != "Horizontal Bounding Boxes"]
    if (root / "FullDataSet").is_dir() and (root / "ImageSets").is_dir():
        files = [p for p in files if p.relative_to(root).parts[0] not in ("Train", "Test")]
    subsets, notes = pair(root, files, _xml_files(files), "XML")
    return LabelSet(subsets, read, notes=notes)


def read(path: Path, sample: Sample) -> Labels:
    root = _parse(path)
    if not (dialect := _DIALECTS.get(root.tag)):
        raise UnknownFormatError(f"{path} begins with <{root.tag}>, not Pascal VOC's <annotation>")
    with reading(path):
        check_drawn_on([root.findtext(side) for side in dialect.SIZE], sample)
        objects = dialect.objects(root)
    polygons, names, difficulty = [], [], []
    for number, element in enumerate(objects, 1):
        with reading(f"{path}, object {number}"):
            polygons.append(dialect.corners(element))
            names.append(class_name(dialect.name(element)))
            difficulty.append(difficulty_of(element.findtext("difficult")))
    return make_labels(polygons, names, difficulty)


def _parse(path: Path) -> Element:
    if path.stat().st_size > MAX_XML_BYTES:
        raise GmiouError(f"{path} is over the limit of {MAX_XML_BYTES:,} bytes")
    try:
        return fromstring(path.read_bytes().lstrip())
    except (ParseError, ValueError, LookupError) as error:
        raise GmiouError(f"{path}: {error}: it must be well-formed XML in UTF-8") from None
