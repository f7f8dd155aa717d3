"""Detections on a georeferenced scene as GeoJSON in WGS 84 (RFC 7946)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.polygon import orient

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.images.names import PHOTO_SUFFIXES
from gmiou_mmrotate.errors import GmiouError

# Takes (..., 2) points in pixels, from the scene's top left corner, to longitude and latitude.
Georeference = Callable[[np.ndarray], np.ndarray]

_DECIMALS = 9  # of a degree: a tenth of a millimetre


def read_georeference(path: Path | str) -> Georeference | None:
    """How a TIFF lies on the Earth, by its transform or its control points. None if it is silent.

    Call it before the detector runs: it also finds what would stop the GeoJSON being written.
    """
    path = Path(path)
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return None
    from rasterio import transform, warp

    from gmiou_mmrotate.dota.images.rasters import open_raster

    with open_raster(path) as raster:
        placement, crs = (raster.transform, raster.crs) if raster.crs else raster.gcps
        centre = np.array([raster.width, raster.height]) / 2
        if not crs or not placement or (raster.crs and raster.transform.is_identity):
            return None

    def to_wgs84(points: np.ndarray) -> np.ndarray:
        columns, rows = points.reshape(-1, 2).T
        try:
            xs, ys = transform.xy(placement, rows, columns, offset="ul")
            degrees = np.stack(warp.transform(crs, "EPSG:4326", xs, ys), axis=-1)
        except Exception as error:  # rasterio keeps the classes of GDAL's errors private
            raise _off_the_earth(path) from error
        if not (np.isfinite(degrees).all() and np.abs(degrees[:, 1]).max() <= 90):
            raise _off_the_earth(path)
        return degrees.reshape(points.shape)

    to_wgs84(centre)
    return to_wgs84


def _off_the_earth(path: Path) -> GmiouError:
    return GmiouError(f"{path}: its coordinates do not convert to WGS 84: correct its CRS")


def to_geojson(detections: Detections, georeference: Georeference) -> dict[str, Any]:
    """A FeatureCollection of one scene's detections, with `image`, `class` and `score`."""
    if len(np.unique(detections.image_ids)) > 1:
        raise ValueError("a georeference places one scene: merge its tiles, and pass it alone")
    geometries = _geometries(georeference(detections.polygons)) if len(detections) else []
    columns = (detections.image_ids, detections.class_ids, detections.scores)
    features = [
        {
            "type": "Feature",
            "geometry": geometry,
            "properties": {
                "image": detections.images[image],
                "class": detections.classes[class_id],
                "score": score,
            },
        }
        for geometry, image, class_id, score in zip(
            geometries, *(column.tolist() for column in columns), strict=True
        )
    ]
    return {"type": "FeatureCollection", "features": features}


def _geometries(corners: np.ndarray) -> list[dict[str, Any]]:
    """Closed, anticlockwise rings. One that crosses the antimeridian is cut there."""
    longitudes = corners[..., 0]
    longitudes -= 360 * np.round((longitudes - longitudes[:, :1]) / 360)
    longitudes -= 360 * np.floor((longitudes.min(1, keepdims=True) + 180) / 360)
    rings = corners[:, [0, 1, 2, 3, 0]].round(_DECIMALS)
    clockwise = ~shapely.is_ccw(shapely.linearrings(rings))
    rings[clockwise] = rings[clockwise, ::-1]
    geometries = [{"type": "Polygon", "coordinates": [ring]} for ring in rings.tolist()]
    for row in np.flatnonzero(rings[..., 0].max(1) > 180):
        geometries[row] = _cut(rings[row])
    return geometries


def _cut(ring: np.ndarray) -> dict[str, Any]:
    world = shapely.box(-180, -90, 180, 90)
    sides = [shapely.make_valid(shapely.Polygon(ring - (turn, 0))) & world for turn in (0, 360)]
    parts = [orient(part) for part in shapely.get_parts(sides) if part.area]
    rings = [shapely.get_coordinates(part).round(_DECIMALS).tolist() for part in parts]
    return {"type": "MultiPolygon", "coordinates": [[ring] for ring in rings]}
