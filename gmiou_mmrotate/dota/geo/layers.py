"""GIS layers in and out, through pyogrio."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.errors import ShapelyError

from gmiou_mmrotate.dota.geo.geojson import PROPERTIES
from gmiou_mmrotate.dota.geo.reference import WGS84, reproject
from gmiou_mmrotate.dota.json_files import read_json
from gmiou_mmrotate.errors import GmiouError

_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb"}
SUFFIXES = (*_SIGNATURES, ".geojson")


class Layer(NamedTuple):
    name: str
    crs: str | None
    shapes: np.ndarray  # Shapely's, or None
    fields: dict[str, np.ndarray]


def import_pyogrio() -> Any:
    try:
        import pyogrio.raw
    except ImportError:
        raise GmiouError(
            'GIS layers need pyogrio: run pip install pyogrio, or install the extra "geo"'
        ) from None
    return pyogrio


def read_layers(path: Path) -> list[Layer]:
    """Those of a file that have geometries."""
    pyogrio, layers = import_pyogrio(), []
    stated = _check_content(path)
    faults = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, ShapelyError, ValueError
    try:
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            for name in (name for name, kind in pyogrio.list_layers(path.absolute()) if kind):
                meta, _, shapes, columns = pyogrio.raw.read(path.absolute(), name, force_2d=True)
                fields = dict(zip(meta["fields"], columns, strict=True))
                layers.append(Layer(name, meta["crs"], shapely.from_wkb(shapes), fields))
        # Of a geometry that it cannot parse, GDAL only warns.
        if heard and any(shapely.is_missing(layer.shapes).any() for layer in layers):
            raise ValueError(heard[0].message)
        if (lost := stated - sum(shapely.is_geometry(x.shapes).sum() for x in layers)) > 0:
            raise ValueError(f"{lost:,} feature(s) have a type or coordinates that are not valid")
    except faults as error:
        raise GmiouError(f"{path} cannot be read: {' '.join(str(error).split())[:300]}") from None
    return layers


def _check_content(path: Path) -> int:
    """GDAL goes by content, and would call a server that a VRT or a linked CRS names.

    Returns how many geometries a GeoJSON file has, as GDAL skips some broken ones in silence.
    """
    wrong = GmiouError(f"{path} is corrupt, or is not a {path.suffix} file: save it again")
    if signature := _SIGNATURES.get(path.suffix.lower()):
        with path.open("rb") as file:
            if file.read(len(signature)) != signature:
                raise wrong
        return 0
    content = read_json(path)
    if not (isinstance(content, dict) and content.get("type") in ("FeatureCollection", "Feature")):
        raise wrong
    if isinstance(crs := content.get("crs"), dict) and crs.get("type") != "name":
        raise GmiouError(f"{path} does not give its CRS by name: save it as a GeoPackage")
    if not isinstance(features := content.get("features", [content]), list):
        raise wrong
    return sum(isinstance(row, dict) and bool(row.get("geometry")) for row in features)


def write_geopackage(path: Path, features: Mapping[str, Sequence[dict[str, Any]]]) -> list[str]:
    """Write the features of `to_geojson`, given by the CRS that they are to have, a layer for each.

    Returns the layers' names.
    """
    pyogrio, names = import_pyogrio(), []
    for number, (crs, rows) in enumerate(features.items(), 1):
        names.append("detections" if number == 1 else f"detections_{number}")
        shapes = np.array([shapely.geometry.shape(row["geometry"]) for row in rows], object)
        shapely.set_coordinates(shapes, reproject(shapely.get_coordinates(shapes), WGS84, crs))
        cut = any(row["geometry"]["type"] == "MultiPolygon" for row in rows)
        columns: list[np.ndarray] = [
            np.array([row["properties"][name] for row in rows], object if kind is str else kind)
            for name, kind in PROPERTIES.items()
        ]
        try:
            pyogrio.raw.write(
                str(path.absolute()),
                shapely.to_wkb(shapes),
                columns,
                list(PROPERTIES),
                layer=names[-1],
                driver="GPKG",
                geometry_type="MultiPolygon" if cut else "Polygon",
                promote_to_multi=cut,
                crs=crs,
                dataset_options={"VERSION": "1.2"},  # Older GDALs warn of later versions.
            )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise GmiouError(f"{path.name} cannot be written: {error}") from None
    return names
