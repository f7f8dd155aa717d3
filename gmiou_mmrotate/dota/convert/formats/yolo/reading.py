"""Which images a data set has, and where their label files are."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from gmiou_mmrotate.dota.convert.finding import by_subset, left_out, subset_files
from gmiou_mmrotate.dota.convert.formats.yolo.config import Config, read_image_list, read_names
from gmiou_mmrotate.dota.convert.formats.yolo.rows import read_rows
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Options, class_list
from gmiou_mmrotate.dota.folders import subset_of, walk
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.errors import GmiouError, UnknownFormatError

_NAME_FILES = ("classes.txt", "classes.names", "obj.names")
_YAML = (".yaml", ".yml")


def recognises(source: Path, files: Sequence[Path]) -> bool:
    if not (images := {path.with_suffix("") for path in files if is_image(path)}):
        return any(path.suffix.lower() in _YAML for path in files)
    return any(
        path.with_suffix("") in images or "labels" in map(str.lower, path.relative_to(source).parts)
        for path in files
        if path.suffix.lower() == ".txt"
    )


def find(source: Path, files: Sequence[Path], options: Options) -> LabelSet:
    root, classes = source if source.is_dir() else source.parent, options.classes
    config = _find_config(root, files) if source == root else Config(source)
    names, listed = (config.names(), config.subsets()) if config else ([], {})
    if source != root and not (listed and (classes or names)):
        files = walk(root)
    images = list(filter(is_image, files))
    listed = listed or _listed_subsets(root, files)
    groups = listed or by_subset(images, root)

    texts_in = cache(_text_files)
    labels = {}
    for image in (image for group in groups.values() for image in group):
        texts = (texts_in(folder).get(image.stem) for folder in _label_folders(image, root))
        if label := next(filter(None, texts), None):
            labels[image] = label
    if not labels:
        raise UnknownFormatError(f"{source} has no image with a YOLO label file of its name")
    if not listed:
        groups = _without_other_pictures(groups, labels, root)

    if not classes:
        classes = class_list(names, config.path) if config and names else _find_classes(files)
    if not classes:
        raise UnknownFormatError(
            f"{source} has no class names: if its .txt files are YOLO's, add data.yaml or "
            "classes.txt, or --classes"
        )
    if config:
        config.check_count(names or classes)

    subsets = {subset: subset_files(group, labels) for subset, group in groups.items()}
    taken = {image.resolve() for group in groups.values() for image in group}
    others = [image for image in images if image.resolve() not in taken]
    known = {image.stem for image in (*labels, *others)}
    strays = [
        path
        for folder in sorted({label.parent for label in labels.values()})
        for stem, path in texts_in(folder).items()
        if stem not in known and path.name.lower() not in _NAME_FILES and not subset_of(stem)
    ]
    notes = left_out(
        others, "image(s) in no subset" if listed else "image(s) in unlabelled folders"
    )
    notes += left_out(strays, "label file(s) with no image")
    return LabelSet(subsets, partial(read_rows, classes=classes), classes, notes)


def _find_config(root: Path, files: Sequence[Path]) -> Config | None:
    configs = [Config(p) for p in files if p.parent == root and p.suffix.lower() in _YAML]
    for key in ("names", "nc", "train"):
        if found := [config for config in configs if key in config.values]:
            if len(found) > 1:
                raise GmiouError(f"{root} has several data set files: give one, as {found[0].path}")
            return found[0]
    return None


def _find_classes(files: Sequence[Path]) -> list[str]:
    lists = {path: read_names(path) for path in files if path.name.lower() in _NAME_FILES}
    first, names = next(iter(lists.items()), (None, []))
    if other := next((path for path in lists if lists[path] != names), None):
        raise GmiouError(f"{first} and {other} list different classes: remove one")
    return class_list(names, first)


def _listed_subsets(root: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """`train.txt` and its like at the top, unless they are the labels of images so named."""
    stems = {path.stem for path in files if is_image(path) and path.parent == root}
    subsets: dict[str, list[Path]] = {}
    for path in files:
        is_list = path.parent == root and path.suffix.lower() == ".txt" and path.stem not in stems
        if is_list and (subset := subset_of(path.stem)) and (images := read_image_list(path)):
            subsets.setdefault(subset, []).extend(images)
    return subsets


def _label_folders(image: Path, root: Path) -> list[Path]:
    """The last `images` in the path becomes `labels`. Failing that, labels are beside images."""
    base = root if image.is_relative_to(root) else Path(image.anchor)
    parts = image.parent.relative_to(base).parts
    last = [at for at, part in enumerate(parts) if part.lower() == "images"][-1:]
    names = ("labels", "Labels", "LABELS")
    mirrors = [base.joinpath(*parts[:at], name, *parts[at + 1 :]) for at in last for name in names]
    return [*mirrors, image.parent]


def _text_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("[!.]*.[tT][xX][tT]"))}


def _without_other_pictures(
    groups: dict[str, list[Path]], labels: dict[Path, Path], root: Path
) -> dict[str, list[Path]]:
    """Previews and plots have no label files either, but they are not background."""

    def home(image: Path) -> Path:
        folders = image.relative_to(root).parents
        return next((f for f in folders if f.name.lower() == "images"), folders[0])

    homes = set(map(home, labels))
    kept = {}
    for subset, group in groups.items():
        images = [image for image in group if home(image) in homes]
        if subset and not images:  # a subset with no labels
            images = [p for p in group if "test" in subset or home(p).name.lower() == "images"]
        if images:
            kept[subset] = images
    return kept
