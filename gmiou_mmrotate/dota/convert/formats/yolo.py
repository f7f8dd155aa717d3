"""YOLO-OBB as Ultralytics has it: `class x1 y1 ... x4 y4`, in fractions of the image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Sample, by_name, by_subset
from gmiou_mmrotate.dota.convert.output import place_image
from gmiou_mmrotate.dota.folders import DataFolder, walk
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.dota.labels import MAX_LABEL_LINES, Labels
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically

NAME_FILES = ("classes.txt", "obj.names")
_YAML = (".yaml", ".yml")
# Ultralytics skips a whole image if one corner lies further outside it than this.
_OVERHANG = 0.01


def recognises(source: Path, files: Sequence[Path]) -> bool:
    txts = [path for path in files if path.suffix.lower() == ".txt"]
    images = {path.with_suffix("") for path in files if is_image(path)}
    if not images:
        return any(path.suffix.lower() in _YAML for path in files)
    return any(p.with_suffix("") in images or "labels" in p.relative_to(source).parts for p in txts)


def find(source: Path, files: Sequence[Path]) -> LabelSet:
    root = source if source.is_dir() else source.parent
    yamls = [path for path in files if path.parent == root and path.suffix.lower() in _YAML]
    configs = {path: read_config(path) for path in yamls}
    named = [path for path, config in configs.items() if "names" in config]
    if len(named) > 1:
        raise GmiouError(f"{root} has several data set files: give one, such as {named[0]}")
    images, classes = {}, None
    if named:
        classes = config_names(configs[named[0]], named[0])
        images = config_subsets(configs[named[0]], named[0])
    if not images:
        files = files if source == root else walk(root)
        images = by_subset(filter(is_image, files), root)
    if classes is None:
        lists = {p: [n for _, n in _numbered_lines(p)] for p in files if p.name in NAME_FILES}
        first, classes = next(iter(lists.items()), (None, None))
        if other := next((path for path in lists if lists[path] != classes), None):
            raise GmiouError(f"{first} and {other} list different classes: remove one")

    wanted = {image: label_path(image, root) for group in images.values() for image in group}
    present = {
        path.with_suffix(".txt"): path
        for folder in {label.parent for label in wanted.values()}
        for path in sorted(folder.glob("[!.]*.[tT][xX][tT]"))
    }
    if not any(label in present for label in wanted.values()):
        example = f": {next(iter(wanted))} needs {next(iter(wanted.values()))}" if wanted else ""
        raise GmiouError(f"{root} has no image with a YOLO label file{example}")
    used = set(wanted.values())
    strays = [p for key, p in present.items() if key not in used and p.name not in NAME_FILES]
    subsets = {}
    for subset, group in images.items():
        found = by_name(group)
        labels = {name: present[wanted[p]] for name, p in found.items() if wanted[p] in present}
        folders = {wanted[image].parent for image in group}
        unpaired = sorted(path for path in strays if path.parent in folders)
        subsets[subset] = DataFolder(found, labels, unpaired=unpaired)
    return LabelSet(subsets, _read, classes)


def _numbered_lines(path: Path) -> list[tuple[int, str]]:
    return [
        (number, line.strip())
        for number, line in enumerate(text.read_lines(path, MAX_LABEL_LINES), 1)
        if line.strip() and not line.lstrip().startswith("#")
    ]


def _read(path: Path, sample: Sample, classes: Sequence[str] | None) -> Labels:
    if not classes:
        raise GmiouError("the labels have no class names: add data.yaml, classes.txt or --classes")
    rows = []
    for number, line in _numbered_lines(path):
        try:
            rows.append(_parse_row(line.split(), len(classes)))
        except ValueError as cause:
            raise text.line_error(path, number, cause) from None
    polygons = np.array([row[1:] for row in rows]).reshape(-1, 4, 2) * sample.size
    names = [classes[int(row[0])] for row in rows]
    return Labels(polygons.round(4), names, np.zeros(len(rows), int))


def _parse_row(fields: Sequence[str], class_count: int) -> list[float]:
    if len(fields) != 9:
        hint = ": this is an upright box, not an oriented one" if len(fields) == 5 else ""
        raise ValueError(f"found {len(fields)} field(s), expected class x1 y1 ... x4 y4{hint}")
    row = text.parse_numbers(fields)
    if not (row[0].is_integer() and 0 <= row[0] < class_count):
        raise ValueError(f"class {fields[0]} has no name: the names are for 0 to {class_count - 1}")
    if not all(-1 < value < 2 for value in row[1:]):
        raise ValueError("corners must be fractions of the image's width and height, not pixels")
    return row


def label_path(image: Path, root: Path) -> Path:
    """The last `images` in the path becomes `labels`. With none, the label is beside the image."""
    base = root if image.is_relative_to(root) else Path(image.anchor)
    parts = list(image.relative_to(base).parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return base.joinpath(*parts).with_suffix(".txt")


def read_config(path: Path) -> dict[str, Any]:
    """A data set's YAML, with every value as text, so that a class may be called `no` or `1`."""
    try:
        with path.open("rb") as file:
            config = yaml.load(file, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise GmiouError(f"{path}: {' '.join(str(error).split())}") from None
    return config if isinstance(config, dict) else {}


def config_names(config: dict[str, Any], path: Path) -> list[str]:
    names = config["names"]
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise GmiouError(f"{path}: names must be a list, or be numbered from 0 with no gap")
    return names


def config_subsets(config: dict[str, Any], path: Path) -> dict[str, list[Path]]:
    """The images of each subset that the YAML names, as folders or as text files of paths."""
    # `path` is often the author's own, and Roboflow starts each entry with a stray "../".
    roots = [path.parent / str(config.get("path", "")), path.parent]
    subsets: dict[str, list[Path]] = {}
    for subset in ("train", "val", "test"):
        value = config.get(subset)
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            options = [root / e for e in (entry.removeprefix("../"), entry) for root in roots]
            if found := next((option for option in options if option.exists()), None):
                subsets.setdefault(subset, []).extend(_images_at(found))
            elif subset != "test":  # Exports name a test folder even when they have none.
                raise GmiouError(f"{path}: cannot find {entry}: correct `path` or `{subset}`")
    return subsets


def _images_at(entry: Path) -> list[Path]:
    if entry.is_dir():
        return list(filter(is_image, walk(entry)))
    return [entry.parent / line for _, line in _numbered_lines(entry)]


def write(samples: Sequence[Sample], classes: Sequence[str], out: Path) -> dict[str, int]:
    moved = difficult = degenerate = 0
    index = {name.casefold(): number for number, name in enumerate(classes)}
    for sample in samples:
        place_image(sample, out / "images" / sample.subset)
        if labels := sample.labels:
            corners = (labels.polygons / sample.size).reshape(-1, 8)
            overhanging = np.abs(corners - 0.5) > 0.5 + _OVERHANG
            corners = np.where(overhanging, corners.clip(0, 1), corners)
            rows = zip(labels.names, corners.tolist(), strict=True)
            lines = [f"%d {text.CORNERS_FORMAT}\n" % (index[n.casefold()], *row) for n, row in rows]
            write_atomically(out / "labels" / sample.subset / f"{sample.name}.txt", "".join(lines))
            moved += int(overhanging.any(1).sum())
            difficult += int(np.count_nonzero(labels.difficulty))
            degenerate += labels.dropped
    entries = {sample.subset: f"images/{sample.subset}" for sample in samples if sample.subset}
    config = {**entries, "names": dict(enumerate(classes))}
    write_atomically(out / "data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    return {
        "object(s) had corners outside the image moved onto its edge, as YOLO needs": moved,
        "difficult or truncated object(s) are now ordinary: YOLO has no such mark": difficult,
        "object(s) have no area and are left out": degenerate,
    }
