"""Pascal VOC with an angle: an XML file for each image, and perhaps lists in `ImageSets/Main`.

roLabelImg adds `robndbox`, whose angle is in radians. CVAT turns `bndbox` by the attribute
`rotation`, in degrees. Both turn clockwise on the screen, about the box's centre.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.finding import (
    ImageIndex,
    left_out,
    listed_paths,
    subset_files,
    subset_in,
)
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Sample, UnknownFormatError, class_name
from gmiou_mmrotate.dota.folders import subset_of
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.dota.labels import Labels, make_labels
from gmiou_mmrotate.errors import GmiouError

MAX_XML_BYTES = 100_000_000

_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_BOXES = {"robndbox": ("cx", "cy", "w", "h", "angle"), "bndbox": ("xmin", "ymin", "xmax", "ymax")}
# The groups that VOC's files have, and that hold neither objects nor an object's outline.
_OF_AN_IMAGE = {"source", "owner", "size", "metadata"}
_OF_AN_OBJECT = {"attributes", "actions", "part"}
_ANGLE = re.compile("angle|rotat|theta", re.IGNORECASE)
_DIFFICULTY = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1, "2": 2}


def recognises(source: Path, files: Sequence[Path]) -> bool:
    stems = {path.stem for path in files if is_image(path)}
    return any(path.stem in stems for path in _xml_files(files))


def _xml_files(files: Sequence[Path]) -> list[Path]:
    # GDAL leaves `.aux.xml` files beside images.
    return [p for p in files if p.suffix.lower() == ".xml" and not p.name.endswith(".aux.xml")]


def find(root: Path, files: Sequence[Path], classes: Sequence[str]) -> LabelSet:
    if classes:
        raise GmiouError("XML files name their own classes: leave out --classes")
    masks = {"SegmentationClass", "SegmentationObject"}
    images = [p for p in files if is_image(p) and masks.isdisjoint(p.relative_to(root).parts)]
    index = ImageIndex(images, root)
    labels: dict[Path, Path] = {}
    strays = []
    for path in _xml_files(files):
        if not (image := index.find(path)):
            strays.append(path)
        elif labels.setdefault(image, path) != path:
            raise GmiouError(f"{labels[image]} and {path} label one image: remove one")
    if not labels:
        raise GmiouError(f"{root}: no XML file is in the same subset as its image: move them")

    if not (groups := _listed_subsets(files, index)):
        for image in images:
            groups[subset_in(image, root) or subset_in(labels.get(image, image), root)].append(
                image
            )
    subsets, unlabelled = {}, []
    for subset, group in sorted(groups.items()):
        if any(image in labels for image in group) or not subset:
            unlabelled += [image for image in group if image not in labels]
            group = [image for image in group if image in labels]
        if group:
            subsets[subset] = subset_files(group, labels)
    grouped = {image for group in groups.values() for image in group}
    notes = [
        *left_out(unlabelled, "image(s) with no XML file"),
        *left_out(strays, "XML file(s) with no image"),
        *left_out([p for p in images if p not in grouped], "image(s) that ImageSets does not list"),
    ]
    return LabelSet(subsets, read, notes=notes)


def _listed_subsets(files: Sequence[Path], index: ImageIndex) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        subset = "trainval" if path.stem.lower() == "trainval" else subset_of(path.stem)
        folders = [part.lower() for part in path.parent.parts[-2:]]
        in_image_sets = folders == ["imagesets", "main"] or folders[-1:] == ["imagesets"]
        if not (subset and in_image_sets and path.suffix.lower() == ".txt"):
            continue
        for number, entry in listed_paths(path):
            # An entry is a stem, which may hold dots, but some tools keep the suffix.
            names = [f"{entry}.jpg", *[entry] * is_image(Path(entry))]
            found = (index.find(path.parent / name.lstrip("/")) for name in names)
            if not (image := next(filter(None, found), None)):
                raise text.line_error(path, number, f"there is no image {entry[:80]!r}")
            groups[subset].append(image)
    if both := groups.pop("trainval", None):
        validation = set(groups.get("val", ()))
        groups["train"] += [image for image in both if image not in validation]
    return groups


def read(path: Path, sample: Sample) -> Labels:
    root = _parse(path)
    drawn_on = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    # roLabelImg writes 0 when it did not load the size.
    known = all(text.is_number(side) and float(side) for side in drawn_on)
    if known and tuple(map(float, drawn_on)) != sample.size:
        raise GmiouError(
            f"{path} labels an image of {' x '.join(drawn_on)} px, but its image has "
            f"{sample.size[0]} x {sample.size[1]}: undo any resizing or EXIF rotation"
        )
    polygons, names, difficulty = [], [], []
    for number, element in enumerate(root.findall("object"), 1):
        try:
            polygons.append(_corners(element))
            names.append(class_name(_field(element, "name")))
            if (level := element.findtext("difficult", "").strip().lower()) not in _DIFFICULTY:
                raise ValueError(f"<difficult> is {level[:40]!r}, not 0 or 1")
            difficulty.append(_DIFFICULTY[level])
        except (ValueError, GmiouError) as cause:
            kind = type(cause) if isinstance(cause, GmiouError) else GmiouError
            raise kind(f"{path}, object {number}: {cause}") from None
    return make_labels(polygons, names, difficulty)


def _parse(path: Path) -> Element:
    if path.stat().st_size > MAX_XML_BYTES:
        raise GmiouError(f"{path} is over the limit of {MAX_XML_BYTES:,} bytes")
    try:
        root = fromstring(path.read_bytes().lstrip())
    except (ParseError, ValueError, LookupError) as error:
        raise GmiouError(f"{path}: {error}: it must be well-formed XML in UTF-8") from None
    if root.tag != "annotation":
        raise UnknownFormatError(f"{path} begins with <{root.tag}>, not Pascal VOC's <annotation>")
    others = [child.tag for child in root if len(child) and child.tag not in _OF_AN_IMAGE]
    if others and "object" not in others:
        raise UnknownFormatError(f"{path} has <{others[0]}> in place of Pascal VOC's <object>")
    return root


def _field(element: Element, tag: str) -> str:
    if not (value := element.findtext(tag, "").strip()):
        raise ValueError(f"<{tag}> is missing or empty")
    return value


def _corners(element: Element) -> np.ndarray:
    shapes = [child for child in element if len(child) and child.tag not in _OF_AN_OBJECT]
    shapes = [shape for shape in shapes if shape.tag == "robndbox"] or shapes
    if len(shapes) != 1 or (box := shapes[0]).tag not in _BOXES:
        found = " and ".join(f"<{shape.tag}>" for shape in shapes[:3]) or "no box"
        raise UnknownFormatError(f"found {found}, expected one <robndbox> or <bndbox>")
    # Another tool's corners or angle must not be passed over, which would leave an upright box.
    unknown = [child.tag for child in box if child.tag not in _BOXES[box.tag]]
    if box.tag == "bndbox":
        unknown += [child.tag for child in element if _ANGLE.search(child.tag)]
        unknown += filter(_ANGLE.search, [*element.attrib, *box.attrib])
    if unknown and (box.tag == "bndbox" or box.find("angle") is None):
        raise UnknownFormatError(f"<{box.tag}> with <{unknown[0]}> is an unknown kind of box")

    numbers = text.parse_numbers([_field(box, tag) for tag in _BOXES[box.tag]])
    if box.tag == "robndbox":
        cx, cy, w, h, angle = numbers
        if abs(angle) > 2 * math.pi + 0.01:
            raise ValueError(f"the angle {angle:g} is over a full turn: it must be in radians")
    else:
        left, top, right, bottom = numbers
        cx, cy, w, h = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        angle = _rotation(element)
    cos, sin = math.cos(angle), math.sin(angle)
    return (_UNIT_SQUARE * (w, h) @ np.array([[cos, sin], [-sin, cos]]) + (cx, cy)).round(4)


def _rotation(element: Element) -> float:
    for attribute in element.iterfind("attributes/attribute"):
        if attribute.findtext("name", "").strip().lower() == "rotation":
            return math.radians(*text.parse_numbers([_field(attribute, "value")]))
    return 0
