"""The files that `gmiou predict` makes of one image: JSON, GeoJSON, a picture and labels."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.folders import IMAGES, LABELS
from gmiou_mmrotate.dota.geo import read_georeference, to_geojson
from gmiou_mmrotate.dota.geo.geojson import PROPERTIES
from gmiou_mmrotate.dota.images.copying import copy_image, copy_names
from gmiou_mmrotate.dota.images.gdal import is_map
from gmiou_mmrotate.dota.labels import format_labels, make_labels
from gmiou_mmrotate.dota.visualize import draw_polygons, write_jpeg
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.inference.sources import full_path
from gmiou_mmrotate.inference.tiler import Prediction

FORMAT = 1
PSEUDO_LABELS = Path("pseudo_labels")


class ImageFiles(NamedTuple):
    """Relative to the output folder."""

    picture: Path
    geojson: Path
    labels: Path
    json: Path

    @classmethod
    def of(cls, name: str) -> "ImageFiles":
        return cls(
            Path("pictures", f"{name}.jpg"),
            Path("geojson", f"{name}.geojson"),
            PSEUDO_LABELS / LABELS / f"{name}.txt",
            Path("json", f"{name}.json"),
        )


def files_of(name: str, source: Path) -> list[Path]:
    """All that an image may have, with its copy in the label folder."""
    copies = (PSEUDO_LABELS / IMAGES / file for file in copy_names(source, name))
    return [*copies, *ImageFiles.of(name)]


class Record(NamedTuple):
    """What an image's JSON says. Early files have no settings, and maybe a relative path."""

    path: Path
    settings: dict[str, Any] | None
    detections: Detections


def write_json(path: Path, prediction: Prediction, source: Path, settings: dict[str, Any]) -> None:
    found = prediction.detections
    columns = found.class_ids.tolist(), found.scores.tolist(), found.polygons.round(3).tolist()
    record = {
        "format": FORMAT,
        "image": prediction.name,
        "source": str(source),
        "path": str(full_path(source)),
        "width": prediction.width,
        "height": prediction.height,
        "conversion": prediction.conversion,
        "settings": settings,
        "classes": found.classes,
        "detections": [
            {"class": found.classes[class_id], "score": score, "polygon": polygon}
            for class_id, score, polygon in zip(*columns, strict=True)
        ],
    }
    write_atomically(path, json.dumps(record) + "\n")


def read_json(path: Path) -> Record | None:
    """None for a file that `write_json` did not write under this name."""
    try:
        record = json.loads(path.read_bytes())
        if (record["format"], record["image"]) != (FORMAT, path.stem):
            return None
        classes, rows = record["classes"], record["detections"]
        class_ids = np.array([classes.index(row["class"]) for row in rows])
        scores, polygons = (np.array([row[key] for row in rows]) for key in ("score", "polygon"))
        found = Detections([path.stem], classes, 0 * class_ids, class_ids, scores, polygons)
        return Record(Path(record.get("path", record["source"])), record.get("settings"), found)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, GmiouError):
        return None


def write_picture(path: Path, prediction: Prediction) -> None:
    """Writes nothing unless the prediction has a preview."""
    if (preview := prediction.preview) is not None:
        shown = prediction.detections
        shrink = np.divide(preview.shape[1::-1], (prediction.width, prediction.height))
        picture = draw_polygons(preview, shown.polygons * shrink, shown.class_ids, shown.classes)
        write_jpeg(path, picture)


def write_labels(out: Path, prediction: Prediction, source: Path) -> None:
    """Add the image, and its detections as ground truth, to the DOTA folder in `out`."""
    # Here, so that other runs do not wait for all the label formats to load.
    from gmiou_mmrotate.dota.convert.label_set import class_name

    found, classes = prediction.detections, list(map(class_name, prediction.detections.classes))
    names = [classes[class_id] for class_id in found.class_ids]
    labels = make_labels(found.polygons.round(3), names, [0] * len(found))
    copy_image(source, prediction.name, out / PSEUDO_LABELS / IMAGES)
    write_atomically(out / ImageFiles.of(prediction.name).labels, format_labels(labels))


def write_geojson(path: Path, prediction: Prediction, source: Path) -> list[str]:
    """Writes nothing unless the image is georeferenced. Returns what to tell the user."""
    if georeference := read_georeference(source):
        code = georeference.crs.to_authority(confidence_threshold=90)
        crs = ":".join(code) if code else georeference.crs.to_wkt()
        content = {**to_geojson(prediction.detections, georeference), "image_crs": crs}
        write_atomically(path, json.dumps(content) + "\n")
    elif is_map(source):
        return [f"{source} has no CRS, and so no GeoJSON: put a .prj file beside it"]
    return []


def read_geojson(path: Path) -> tuple[str, list[dict[str, Any]]] | None:
    """The image's CRS and the features. None unless the file is as `write_geojson` makes them."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        content = json.loads(path.read_bytes())
        rows = content["features"]
        if all(row["geometry"] and row["properties"].keys() == PROPERTIES.keys() for row in rows):
            return content["image_crs"], rows
    return None
