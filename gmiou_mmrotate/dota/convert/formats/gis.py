"""Polygons of GIS layers, in any CRS, over the georeferenced images that they lie on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gmiou_mmrotate.dota.convert.finding import by_subset, left_out, subset_files, subset_in
from gmiou_mmrotate.dota.convert.label_set import LabelSet, Options, class_name, reading
from gmiou_mmrotate.dota.convert.shapes import box_around
from gmiou_mmrotate.dota.folders import walk
from gmiou_mmrotate.dota.geo import Georeference, read_georeference
from gmiou_mmrotate.dota.geo.layers import SUFFIXES, Layer, read_layers
from gmiou_mmrotate.dota.geo.measures import geocentric
from gmiou_mmrotate.dota.geo.reference import WGS84, reproject
from gmiou_mmrotate.dota.images import is_image
from gmiou_mmrotate.dota.labels import make_labels
from gmiou_mmrotate.errors import GmiouError

_CLASS_FIELDS = ("class", "class_name", "classname", "label", "category")
_ID_FIELDS = ("id", "fid", "objectid")
_LAYER_NAME = "layer"


def recognises(source: Path, files: Sequence[Path]) -> bool:
    return any(path.suffix.lower() in SUFFIXES for path in files)


def find(source: Path, files: Sequence[Path], options: Options) -> LabelSet:
    root = source if source.is_dir() else source.parent
    layers = list(_read(files, options.class_field))
    filled = [layer for layer in layers if layer.extent]
    extents = shapely.STRtree([layer.extent for layer in filled])  # Chips come with a layer each.
    images = list(filter(is_image, files if source == root else walk(root)))
    labels, label_files, unplaced, bare = {}, {}, [], []
    for image in images:
        if not (georeference := read_georeference(image)):
            unplaced.append(image)
            continue
        rows, (low, high) = [], _bounds_in_space(georeference)
        for layer in (filled[at] for at in sorted(extents.query(_seen_from_north(low, high)))):
            if len({subset_in(image, root), subset_in(layer.path, root)} - {""}) < 2:
                rows += [(*row, layer.path) for row in layer.on(georeference, low, high)]
        if not rows:
            bare.append(image)
            continue
        boxes, names, paths = zip(*rows, strict=True)
        labels[image], label_files[image] = make_labels(boxes, names, [0] * len(rows)), paths[0]
    if not bare and not labels:
        raise GmiouError(f"{root} has no georeferenced image: put the layers' rasters in it")
    if not labels:
        raise GmiouError(f"{source}: no polygon lies on an image: check the CRS of both")

    groups = sorted(by_subset(labels, root).items())
    notes = left_out(unplaced, "image(s) that are not georeferenced")
    notes += left_out(bare, "image(s) with no polygon on them")
    return LabelSet(
        {subset: subset_files(group, label_files) for subset, group in groups},
        lambda _, sample: labels[sample.image],
        notes=notes,
        changes=sum((layer.left_out() for layer in layers), Counter[str]()),
    )


def _bounds_in_space(image: Georeference) -> tuple[np.ndarray, np.ndarray]:
    places = geocentric(image(np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T * image.size))
    margin = np.ptp(places, axis=0).max() / 4  # for the Earth's curve between those points
    return places.min(0) - margin, places.max(0) + margin


def _seen_from_north(low: np.ndarray, high: np.ndarray) -> Any:
    """Shapely's trees are flat, so they index two of the three axes."""
    return shapely.box(*low.T[:2], *high.T[:2])


def _read(files: Sequence[Path], class_field: str | None) -> Iterator["_Objects"]:
    seen: dict[Path, Path] = {}
    for path in (path for path in files if path.suffix.lower() in SUFFIXES):
        if (first := seen.setdefault(path.with_suffix(""), path)) != path:
            raise GmiouError(f"{first} and {path} seem to be one layer: give one as the source")
        for layer in read_layers(path):
            with reading(f"{path}, layer {layer.name[:60]!r}"):
                objects = _Objects(path, layer, class_field)
            yield objects


class _Objects:
    """A layer's polygons. They are looked up in space, where no CRS has a seam or a limit."""

    def __init__(self, path: Path, layer: Layer, class_field: str | None) -> None:
        self.path, self._crs, self.extent = path, layer.crs, None
        rows = np.flatnonzero(
            (shapely.get_dimensions(layer.shapes) == 2) & ~shapely.is_empty(layer.shapes)
        )
        self._shapes, self._others = layer.shapes[rows], len(layer.shapes) - len(rows)
        self._used = np.zeros(len(rows), bool)
        if not len(rows):
            return
        self._names = _class_names(layer, rows, class_field)
        if not layer.crs:
            raise GmiouError("it has no CRS: set one, or put its .prj file beside it")
        points, owners = shapely.get_coordinates(self._shapes, return_index=True)
        try:
            places = geocentric(reproject(points, layer.crs, WGS84))
        except Exception as error:  # rasterio keeps the classes of GDAL's errors private
            raise GmiouError(
                f"its coordinates do not fit its CRS, read as {layer.crs[:60]}: correct the CRS"
            ) from error
        starts = np.searchsorted(owners, np.arange(len(rows)))
        self._low, self._high = (f.reduceat(places, starts) for f in (np.minimum, np.maximum))
        self._tree = shapely.STRtree(_seen_from_north(self._low, self._high))
        self.extent = _seen_from_north(places.min(0), places.max(0))

    def on(
        self, image: Georeference, low: np.ndarray, high: np.ndarray
    ) -> Iterator[tuple[np.ndarray, str]]:
        """The box in pixels, and the class, of each polygon that overlaps an image."""
        rows = np.sort(self._tree.query(_seen_from_north(low, high)))
        rows = rows[(self._low[rows, 2] <= high[2]) & (self._high[rows, 2] >= low[2])]
        if not len(rows):
            return
        shapes = shapely.transform(self._shapes[rows], lambda xy: image.to_pixels(xy, self._crs))
        inside = shapely.area(shapely.convex_hull(shapes) & shapely.box(0, 0, *image.size)) > 0
        self._used[rows[inside]] = True
        for row, shape in zip(rows[inside], shapes[inside], strict=True):
            with reading(self.path):
                box = box_around(shapely.get_coordinates(shape))
            yield box, self._names[row]

    def left_out(self) -> Counter[str]:
        return Counter(
            {
                "feature(s) are not polygons, and are left out": self._others,
                "polygon(s) cover no part of an image, and are left out": int((~self._used).sum()),
            }
        )


def _class_names(layer: Layer, rows: np.ndarray, chosen: str | None) -> list[str]:
    fields = {name.lower(): values for name, values in layer.fields.items()}
    found = [name for name in ([chosen.lower()] if chosen else _CLASS_FIELDS) if name in fields]
    if not found and (chosen == _LAYER_NAME if chosen else fields.keys() <= set(_ID_FIELDS)):
        return [class_name(layer.name)] * len(rows)
    if len(found) != 1:
        choices = "".join(f"{name!r}, " for name in layer.fields)
        raise GmiouError(
            f"say where the class is, with --class-field: {choices}or {_LAYER_NAME!r} for its name"
        )
    names = []
    for row, value in zip(rows, fields[found[0]][rows].tolist(), strict=True):
        with reading(f"feature {row + 1}"):
            if value is None or value != value or not str(value).strip():
                raise ValueError(f"its {found[0]!r} is empty")
            # A column of integers is read as floats if any is missing.
            names.append(class_name(f"{value:.15g}" if isinstance(value, float) else str(value)))
    return names
