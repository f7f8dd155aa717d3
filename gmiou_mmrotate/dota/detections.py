"""Detections, and DOTA's files of them: `Task1_<class>.txt`, `image score x1 y1 ... x4 y4`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.geometry.polygons import untangle
from gmiou_mmrotate.dota.labels import order_classes
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import atomic_path

MAX_DETECTION_LINES = 20_000_000

_FILE_NAME = re.compile(r"task1_(.+)\.txt", re.IGNORECASE)
_ROW = "image score x1 y1 x2 y2 x3 y3 x4 y4"
# A comment or a row of column names. Only a line that is not a detection is tried against it.
_HEADER = re.compile(r"\s*(#|\D*(score|conf)\D*x1\b)", re.IGNORECASE)
_ROW_TYPE = np.dtype([("image", object), ("numbers", float, 9)])
_ROWS_AT_ONCE = 16384


def number_names(names: Sequence[str], table: dict[str, int]) -> np.ndarray:
    """The number of each name in `table`, which grows by those it lacks."""
    for name in dict.fromkeys(names):
        table.setdefault(name, len(table))
    return np.fromiter(map(table.__getitem__, names), np.int64, len(names))


@dataclass(frozen=True)
class Detections:
    """Detections on any number of images. Of two equal scores, the earlier row ranks higher."""

    images: list[str]
    classes: list[str]
    image_ids: np.ndarray  # (N,), into `images`
    class_ids: np.ndarray  # (N,), into `classes`
    scores: np.ndarray  # (N,)
    polygons: np.ndarray  # (N, 4, 2)

    def __post_init__(self) -> None:
        for field, dtype, shape in (
            ("image_ids", np.int64, (-1,)),
            ("class_ids", np.int64, (-1,)),
            ("scores", np.float64, (-1,)),
            ("polygons", np.float64, (-1, 4, 2)),
        ):
            object.__setattr__(self, field, np.asarray(getattr(self, field), dtype).reshape(shape))
        if not len(self) == len(self.image_ids) == len(self.class_ids) == len(self.polygons):
            raise ValueError("image_ids, class_ids, scores and polygons differ in length")
        if not len(self):
            return
        for ids, names in ((self.image_ids, self.images), (self.class_ids, self.classes)):
            if ids.min() < 0 or ids.max() >= len(names):
                raise ValueError("an image or class id lies outside its list of names")
        for values in (self.scores, self.polygons):
            if not -text.MAX_NUMBER <= values.min() <= values.max() <= text.MAX_NUMBER:
                row = np.argwhere(~(np.abs(values) <= text.MAX_NUMBER))[0, 0]
                raise GmiouError(
                    f"a detection on {self.images[self.image_ids[row]]!r} is not finite, or lies "
                    f"beyond ±{text.MAX_NUMBER:,.0f}: check that the model has not diverged"
                )

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, rows: np.ndarray | slice) -> "Detections":
        """The rows given by a mask, indices or a slice, under the same lists of names."""
        return replace(
            self,
            image_ids=self.image_ids[rows],
            class_ids=self.class_ids[rows],
            scores=self.scores[rows],
            polygons=self.polygons[rows],
        )

    def on_data(self, valid: np.ndarray) -> "Detections":
        """Those whose centre has data, given that for each pixel of their one image."""
        x, y = self.polygons.mean(1).clip(0, np.subtract(valid.shape[::-1], 1)).astype(int).T
        return self.select(valid[y, x])

    @staticmethod
    def empty(classes: Sequence[str] = ()) -> "Detections":
        return Detections([], list(classes), *np.zeros((4, 0)))

    @staticmethod
    def concatenate(parts: Iterable["Detections"]) -> "Detections":
        """Join parts in order, matching their images and classes by name."""
        parts = list(parts) or [Detections.empty()]
        images: dict[str, int] = {}
        classes: dict[str, int] = {}
        image_ids = [number_names(part.images, images)[part.image_ids] for part in parts]
        class_ids = [number_names(part.classes, classes)[part.class_ids] for part in parts]
        return Detections(
            list(images),
            list(classes),
            np.concatenate(image_ids),
            np.concatenate(class_ids),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.polygons for part in parts]),
        )


def _parse_row(line: str) -> tuple[str, list[float]]:
    image, *fields = line.strip().rsplit(None, 9)
    if len(fields) < 9:
        raise ValueError(f"found {len(fields) + 1} field(s), expected {_ROW}, separated by spaces")
    numbers = text.parse_numbers(fields)
    # A name may have spaces, but a number at its end before an unlikely score is a column too many.
    words = image.split()
    if len(words) > 1 and text.is_number(words[-1]) and not 0 <= numbers[0] <= 1:
        raise ValueError(f"found {len(words) + 9} fields, expected {_ROW}")
    return image, numbers


def _parse_lines(path: Path, lines: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
    """The image and the nine numbers of each row."""
    if not any(map(str.strip, lines)):
        return [], np.zeros((0, 9))
    # NumPy takes the usual file whole. One with a fault or a spaced name goes row by row.
    with suppress(ValueError):
        table = np.loadtxt(lines, _ROW_TYPE, comments=None, ndmin=1)
        if np.abs(numbers := np.array(table["numbers"])).max() <= text.MAX_NUMBER:
            return table["image"].tolist(), numbers
    rows = []
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append(_parse_row(line))
        except ValueError as cause:
            if not _HEADER.match(line):
                raise text.line_error(path, line_number, cause) from None
    return [image for image, _ in rows], np.array([row for _, row in rows]).reshape(-1, 9)


def _read_class(path: Path, images: dict[str, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's number in `images`, its score and its polygon."""
    lines = text.read_lines(path, MAX_DETECTION_LINES)
    names, numbers = _parse_lines(path, lines)
    return number_names(names, images), numbers[:, 0], untangle(numbers[:, 1:].reshape(-1, 4, 2))


def class_files(folder: Path) -> dict[Path, str]:
    """The `Task1_<class>.txt` files of a folder, each with its class."""
    matches = {path: _FILE_NAME.fullmatch(path.name) for path in sorted(folder.iterdir())}
    return {path: match[1] for path, match in matches.items() if match}


def read_detections(folder: Path | str) -> Detections:
    if not (files := class_files(Path(folder))):
        raise GmiouError(f"{folder} has no Task1_<class>.txt: name the folder that holds them")
    paths: dict[str, Path] = {}
    for path, name in files.items():
        if paths.setdefault(name.casefold(), path) != path:
            raise GmiouError(f"{paths[name.casefold()]} and {path.name} are one class: remove one")
    classes = order_classes(files.values())
    images: dict[str, int] = {}
    parts = [_read_class(paths[name.casefold()], images) for name in classes]
    class_ids = np.repeat(np.arange(len(classes)), [len(ids) for ids, _, _ in parts])
    image_ids, scores, polygons = map(np.concatenate, zip(*parts, strict=True))
    return Detections(list(images), list(classes), image_ids, class_ids, scores, polygons)


def _format_rows(detections: Detections, rows: np.ndarray) -> Iterator[bytes]:
    # Scores are written in full: rounding would make ties, and change the ranking.
    row_format = f"%s %r {text.CORNERS_FORMAT}\n"
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = detections.select(rows[start : start + _ROWS_AT_ONCE])
        images = [part.images[image] for image in part.image_ids.tolist()]
        columns = zip(
            images, part.scores.tolist(), *part.polygons.reshape(-1, 8).T.tolist(), strict=True
        )
        yield "".join([row_format % row for row in columns]).encode()


def format_detections(detections: Detections) -> dict[str, Iterator[bytes]]:
    """The name of each class's file and, in pieces, its content. All names are checked at once."""
    for image in detections.images:
        if not image or image != image.strip() or text.UNWRITABLE.search(image):
            raise GmiouError(
                f"the image name {image!r} is empty, has a space at one end or has a control "
                "character: rename the image"
            )
    if len(order_classes(detections.classes)) < len(detections.classes):
        raise GmiouError(f"a class is named twice among {', '.join(detections.classes)}")
    return {
        f"Task1_{text.check_file_name(name, 'class')}.txt": _format_rows(
            detections, np.flatnonzero(detections.class_ids == class_id)
        )
        for class_id, name in enumerate(detections.classes)
    }


def write_detections(detections: Detections, folder: Path | str) -> None:
    """Replace a folder's `Task1_*.txt` files by one for each class. Other files are left alone."""
    folder = Path(folder)
    files = format_detections(detections)
    folder.mkdir(parents=True, exist_ok=True)
    # Nothing is renamed or removed until every file is whole, so a full disk keeps the old set.
    with ExitStack() as renames:
        for name, pieces in files.items():
            with renames.enter_context(atomic_path(folder / name)).open("wb") as file:
                file.writelines(pieces)
        for path in class_files(folder):
            if path.name not in files:
                path.unlink()
