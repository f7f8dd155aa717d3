"""The folder that `gmiou predict` writes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gmiou_mmrotate.dota.detections import Detections, format_detections
from gmiou_mmrotate.dota.folders import IMAGES
from gmiou_mmrotate.dota.geo import read_georeference, to_geojson
from gmiou_mmrotate.dota.images import is_image, passed_over
from gmiou_mmrotate.dota.images.gdal import is_map
from gmiou_mmrotate.dota.text import check_file_name, some_of
from gmiou_mmrotate.dota.visualize import draw_polygons, write_jpeg
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import atomic_path, write_atomically
from gmiou_mmrotate.inference.tiler import Prediction

FORMAT = 1
_SUFFIXES = {"json": ".json", "geojson": ".geojson", "pictures": ".jpg"}


def name_images(sources: Iterable[Path]) -> dict[str, Path]:
    """Files, and the images in folders, by stem. One that is taken gets `_2`, `_3` and so on."""
    paths: dict[Path, Path] = {}
    for source in sources:
        for path in _images_of(source):
            paths.setdefault(path.parent.resolve() / path.name, path)
    # Without letter case, as some file systems have none.
    stems = {path.stem.casefold() for path in paths.values()}
    counts: dict[str, int] = {}
    named = {}
    for path in paths.values():
        name, stem = path.stem, path.stem.casefold()
        counts[stem] = counts.get(stem, 0) + 1
        if counts[stem] > 1:
            while f"{stem}_{counts[stem]}" in stems:
                counts[stem] += 1
            name += f"_{counts[stem]}"
        named[name] = path
    return named


def left_out(sources: Iterable[Path]) -> list[str]:
    """A line for each folder that holds files of no known image type."""
    folders = [_images_of(source)[0].parent for source in sources if source.is_dir()]
    return [
        f"{folder}: left out {len(names):,} file(s) of no known image type: {some_of(names)}"
        for folder in folders
        if (names := [path.name for path in passed_over(folder)])
    ]


def _images_of(source: Path) -> list[Path]:
    if not source.is_dir():
        if not source.exists():
            raise GmiouError(f"{source}: no such image or folder")
        return [source]
    for folder in (source, source / IMAGES):
        if folder.is_dir() and (images := sorted(filter(is_image, folder.iterdir()))):
            return images
    raise GmiouError(f"{source} has no images: name the folder that holds them")


@dataclass(frozen=True)
class OutputFolder:
    """`Task1_<class>.txt` at `root`, and a file an image in `json/`, `geojson/` and `pictures/`."""

    root: Path
    draw_score: float

    def path(self, kind: str, name: str) -> Path:
        return self.root / kind / (name + _SUFFIXES[kind])

    def prepare(self, names: Iterable[str], inputs: Sequence[Path]) -> None:
        """Fail before the work if the folder cannot be written, or an input would be lost."""
        outputs = [self.path(kind, name) for name in names for kind in _SUFFIXES]
        existing = {_identity(path) for path in (*outputs, *self.root.glob("[Tt]ask1_*"))} - {None}
        for path in inputs:
            if _identity(path) in existing:
                raise GmiouError(f"{path} would be overwritten: give --out another folder")
        with atomic_path(probe := self.root / "json" / ".probe") as aside:
            aside.touch()
        probe.unlink()

    def write(self, prediction: Prediction, source: Path) -> None:
        """One image's JSON and picture."""
        name, found = prediction.name, prediction.detections
        check_file_name(name, "image name")
        format_detections(found)  # refuses a name that DOTA's text cannot hold
        record = {
            "format": FORMAT,
            "image": name,
            "source": str(source),
            "width": prediction.width,
            "height": prediction.height,
            "conversion": prediction.conversion,
            "classes": found.classes,
            "detections": _records(found),
        }
        write_atomically(self.path("json", name), json.dumps(record) + "\n")
        if (preview := prediction.preview) is not None:
            shown = found.select(found.scores >= self.draw_score)
            shrink = np.divide(preview.shape[1::-1], (prediction.width, prediction.height))
            picture = draw_polygons(
                preview, shown.polygons * shrink, shown.class_ids, shown.classes
            )
            write_jpeg(self.path("pictures", name), picture)

    def write_geojson(self, prediction: Prediction, source: Path) -> list[str]:
        """Writes nothing unless the image is georeferenced. Returns what to tell the user."""
        if georeference := read_georeference(source):
            layer = to_geojson(prediction.detections, georeference)
            write_atomically(self.path("geojson", prediction.name), json.dumps(layer) + "\n")
        elif is_map(source):
            return [f"{source} has no CRS, and so no GeoJSON: put a .prj file beside it"]
        return []


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_dev, stat.st_ino


def _records(found: Detections) -> list[dict[str, Any]]:
    columns = found.class_ids.tolist(), found.scores.tolist(), found.polygons.round(3).tolist()
    return [
        {"class": found.classes[class_id], "score": score, "polygon": polygon}
        for class_id, score, polygon in zip(*columns, strict=True)
    ]
