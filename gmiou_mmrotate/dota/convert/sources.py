"""Finding the format, subsets, images and label files of a data set that is to be converted."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gmiou_mmrotate.dota.convert import yolo
from gmiou_mmrotate.dota.folders import (
    IMAGES,
    LABELS,
    TILE_LABELS,
    DataFolder,
    open_folder,
    pair_files,
    walk,
)
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.errors import GmiouError

FORMATS = ("yolo", "xml", "dota")

_SUBSETS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Source:
    """A set that is not divided has one subset, "". In YOLO's, background images lack labels."""

    format: str
    subsets: dict[str, DataFolder]
    classes: list[str] | None = None


def open_source(source: Path, source_format: str | None = None) -> Source:
    """Open a folder, or the YAML file of a YOLO data set."""
    if source_format not in (None, *FORMATS):
        raise ValueError(f"the format must be one of {FORMATS}, not {source_format!r}")
    if source.is_file() and source.suffix.lower() in _YAML:
        return _open_yolo(source.parent, [source], [])
    files = walk(source)
    yamls = [path for path in files if path.parent == source and path.suffix.lower() in _YAML]
    dota_folders = {
        "" if folder == source else folder.name: folder
        for folder in sorted([source, *source.iterdir()])
        if any((folder / name).is_dir() for name in (LABELS, TILE_LABELS))
    }
    suffixes = {path.suffix.lower() for path in files}
    in_labels = {p.suffix.lower() for p in files if "labels" in p.relative_to(source).parts}
    signs = {"yolo": ".txt" in in_labels, "xml": ".xml" in suffixes, "dota": bool(dota_folders)}
    found = [source_format] if source_format else [name for name in FORMATS if signs[name]]
    if not found and (yamls or ".txt" in suffixes):
        found = ["yolo"]
    if len(found) > 1:
        raise GmiouError(f"{source} seems to hold {' and '.join(found)} labels: choose with --from")
    if found == ["yolo"]:
        return _open_yolo(source, yamls, files)
    if found == ["xml"] and signs["xml"]:
        return _open_xml(source, files)
    if found == ["dota"] and signs["dota"]:
        if "" not in dota_folders and (source / "test" / IMAGES).is_dir():
            dota_folders["test"] = source / "test"  # which often has no labels
        return Source("dota", {name: open_folder(path) for name, path in dota_folders.items()})
    raise GmiouError(
        f"{source} has no labels: expected images with labels/, XML files or {LABELS}/"
    )


def _by_subset(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    """Group by a folder such as `train` or `val2017` anywhere in the path."""
    groups = defaultdict(list)
    for path in paths:
        names = (re.sub(r"\d+$", "", part.lower()) for part in path.parent.relative_to(root).parts)
        groups[next((_SUBSETS[name] for name in names if name in _SUBSETS), "")].append(path)
    return groups


def _by_name(paths: Sequence[Path]) -> dict[str, Path]:
    """Name files by stem. Where stems repeat, the folders that tell them apart go in front."""
    by_stem = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_stem[path.stem].append(path)
    named: dict[str, Path] = {}
    for group in by_stem.values():
        folders = [Path(os.path.abspath(path.parent)) for path in group]  # noqa: PTH100
        shared = os.path.commonpath(folders)
        for path, folder in zip(group, folders, strict=True):
            own = [part for part in folder.relative_to(shared).parts if part != IMAGES]
            if named.setdefault(name := "_".join([*own, path.stem]), path) != path:
                raise GmiouError(f"{named[name]} and {path} share a name: rename one")
    return named


def _open_xml(root: Path, files: Sequence[Path]) -> Source:
    images = _by_subset(filter(is_image, files), root)
    # GDAL leaves `.aux.xml` files beside images.
    xmls = [f for f in files if f.suffix.lower() == ".xml" and not f.name.endswith(".aux.xml")]
    labels = _by_subset(xmls, root)
    if not images or not labels:
        raise GmiouError(f"{root} must hold both the images and their XML files")
    if list(labels) == [""] and list(images) != [""]:
        raise GmiouError(f"{root}: put each XML file in the train, val or test folder of its image")
    subsets = {}
    for subset in sorted({*images, *labels}):
        if subset not in images:
            raise GmiouError(f"{labels[subset][0]} has no images in the same subset: move them")
        named = _by_name(images[subset])
        subsets[subset] = (
            pair_files(named, _by_name(labels[subset]))
            if subset in labels
            else DataFolder(named, {})
        )
    return Source("xml", subsets)


def _open_yolo(root: Path, yamls: Sequence[Path], files: Sequence[Path]) -> Source:
    configs = {path: yolo.read_config(path) for path in yamls}
    named = [path for path, config in configs.items() if "names" in config]
    if len(named) > 1:
        raise GmiouError(f"{root} has several data set files: give one, such as {named[0]}")
    images, classes = {}, None
    if named:
        classes = yolo.config_names(configs[named[0]], named[0])
        images = yolo.config_subsets(configs[named[0]], named[0])
    if not images:
        files = files or walk(root)
        images = _by_subset(filter(is_image, files), root)
    name_files = [path for path in files if path.name in yolo.NAME_FILES]
    if classes is None and name_files:
        classes = yolo.read_name_file(name_files[0])
        if other := next((p for p in name_files if yolo.read_name_file(p) != classes), None):
            raise GmiouError(f"{name_files[0]} and {other} list different classes: remove one")

    wanted = {image: yolo.label_path(image, root) for group in images.values() for image in group}
    present = {
        path.with_suffix(".txt"): path
        for folder in {label.parent for label in wanted.values()}
        for path in sorted(folder.glob("[!.]*.[tT][xX][tT]"))
    }
    if not any(label in present for label in wanted.values()):
        example = f": {next(iter(wanted))} needs {next(iter(wanted.values()))}" if wanted else ""
        raise GmiouError(f"{root} has no image with a YOLO label file{example}")
    used = set(wanted.values())
    strays = [p for key, p in present.items() if key not in used and p.name not in yolo.NAME_FILES]
    subsets = {}
    for subset, group in images.items():
        by_name = _by_name(group)
        labels = {name: present[wanted[p]] for name, p in by_name.items() if wanted[p] in present}
        folders = {wanted[image].parent for image in group}
        unpaired = sorted(path for path in strays if path.parent in folders)
        subsets[subset] = DataFolder(by_name, labels, unpaired=unpaired)
    return Source("yolo", subsets, classes)
