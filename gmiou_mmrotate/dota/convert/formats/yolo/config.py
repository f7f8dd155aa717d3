"""The files that describe a data set: `data.yaml`, lists of images, and `classes.txt`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.convert.finding import listed_paths
from gmiou_mmrotate.dota.folders import subset_of, walk
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.errors import GmiouError, UnknownFormatError

MAX_CONFIG_LINES = 100_000

_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:/")
_NULL = ("", "~", "null", "none")
_NOT_SUBSETS = ("", ".", "..", "path", "names", "classes", "images", "labels")


class Config:
    """A data set's YAML file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = [line.rstrip().expandtabs(2) for line in text.read_lines(path, MAX_CONFIG_LINES)]
        try:
            # Every value stays text, so that a class may be called `no` or `1`.
            values = yaml.load("\n".join(lines), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
            raise GmiouError(f"{path}: {cause}") from None
        items = values.items() if isinstance(values, dict) else ()
        self.values: dict[str, Any] = {key.lower(): value for key, value in items}

    def names(self) -> list[str]:
        if "kpt_shape" in self.values:
            raise UnknownFormatError(f"{self.path} describes key points, not boxes")
        names = self.values.get("names") or []
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise GmiouError(
                f"{self.path}: names must be a list, or be numbered from 0 with no gap"
            )
        return names

    def check_count(self, classes: Sequence[str]) -> None:
        count = self.values.get("nc")
        if isinstance(count, str) and text.is_number(count) and float(count) != len(classes):
            raise GmiouError(
                f"{self.path}: nc is {float(count):g}, but {len(classes)} class(es) have names"
            )

    def subsets(self) -> dict[str, list[Path]]:
        """The images of each subset, which the file gives as folders or as lists."""
        # `path` is often the author's own.
        roots = [self.path.parent / entry for entry in self._entries("path")]
        roots = [*filter(os.path.isdir, roots), self.path.parent]
        subsets: dict[str, list[Path]] = {}
        for key in sorted(self.values, key=lambda key: not subset_of(key)):
            subset = subset_of(key)
            for entry in self._entries(key):
                # CVAT lets users name subsets, and writes `night: night.txt`.
                if not (subset or (Path(entry).stem.lower() == key and key not in _NOT_SUBSETS)):
                    continue
                found = _locate(entry, roots)
                if images := _images_at(found, roots) if found else []:
                    subsets.setdefault(subset or key, []).extend(images)
                elif not found and subset in ("train", "val"):  # Exports name a test set they lack.
                    raise GmiouError(
                        f"{self.path}: cannot find {entry!r}: correct `path` or `{key}`"
                    )
        return subsets

    def _entries(self, key: str) -> list[str]:
        value = self.values.get(key)
        entries = value if isinstance(value, list) else [value]
        return [
            e.replace("\\", "/") for e in entries if isinstance(e, str) and e.lower() not in _NULL
        ]


def _locate(entry: str, roots: Sequence[Path]) -> Path | None:
    """The path as written or, failing that, without the start that its exporter gave it."""
    if _ABSOLUTE.match(entry):  # on the author's machine
        parts = entry.split("/")
        tails = ["/".join(parts[start:]) for start in range(1, len(parts)) if parts[start]]
    else:
        tails = [entry.removeprefix("../"), entry.removeprefix("data/")]  # Roboflow's and CVAT's
    options = (root / tail for tail in (entry, *tails) for root in roots)
    return next(filter(os.path.exists, options), None)


def _images_at(path: Path, roots: Sequence[Path]) -> list[Path]:
    return list(filter(is_image, walk(path))) if path.is_dir() else read_image_list(path, roots)


def read_image_list(path: Path, roots: Sequence[Path] = ()) -> list[Path]:
    images = []
    for number, entry in listed_paths(path):
        if not ((image := _locate(entry, [path.parent, *roots])) and is_image(image)):
            raise text.line_error(path, number, f"there is no image {entry[:200]!r}")
        images.append(image)
    return images


def read_names(path: Path) -> list[str]:
    """Line n is class n, so a line that may or may not be a class is an error."""
    names = [line.strip() for line in text.read_lines(path, MAX_CONFIG_LINES)]
    while names and not names[-1]:
        names.pop()
    for number, name in enumerate(names, 1):
        if not name or name.split()[0] == "#":
            cause = "each line is a class, numbered from 0: name this one, or remove the line"
            raise text.line_error(path, number, cause)
    return names
