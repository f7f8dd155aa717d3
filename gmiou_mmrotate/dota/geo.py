"""Detections on a georeferenced scene as GeoJSON in WGS 84 (RFC 7946)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.polygon import orient

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.errors import GmiouError

# Takes (..., 2) points in pixels, from the scene's top left corner, to longitude and latitude.
Georeference = Callable[[np.ndarray], np.ndarray]

_WGS84 = "EPSG:4326"
_DECIMALS = 9  # of a degree: a tenth of a millimetre


def read_georeference(path: Path | str) -> Georeference | None:
    """How an image lies on the Earth, by its transform, world file or control points.

    None if it has none of them, or no CRS. Call it before the detector runs: it also finds what
    would stop the GeoJSON being written.
    """
    from rasterio import CRS, transform, warp

    from gmiou_mmrotate.dota.images.gdal import is_map, open_raster

    if not is_map(path := Path(path)):
        return None
    with open_raster(path) as raster:
        affine, centre = raster.transform, np.array([raster.width, raster.height]) / 2
        points, crs = raster.gcps if affine.is_identity else ([], raster.crs)
    # QGIS and ArcGIS keep a world file's CRS here, but GDAL does not look.
    prj = next(filter(Path.is_file, map(path.with_suffix, (".prj", ".PRJ"))), None)
    if not crs and not prj:
        return None
    with _placing(path):
        if prj and not crs:
            crs = CRS.from_wkt(prj.read_text(encoding="utf-8-sig", errors="replace"))
        placement, crs = _fit(points, crs) if points else (transform.AffineTransformer(affine), crs)

    def to_wgs84(points: np.ndarray) -> np.ndarray:
        columns, rows = points.reshape(-1, 2).T
        with _placing(path):
            xs, ys = placement.xy(rows, columns, offset="ul")
            degrees = np.stack(warp.transform(crs, _WGS84, xs, ys), axis=-1)
            if not (np.isfinite(degrees).all() and np.abs(degrees[:, 1]).max() <= 90):
                raise ValueError("not on the Earth")
        return degrees.reshape(points.shape)

    to_wgs84(centre)
    return to_wgs84


@contextmanager
def _placing(path: Path) -> Iterator[None]:
    from rasterio import Env

    try:
        with Env():
            yield
    except Exception as error:  # rasterio keeps the classes of GDAL's errors private
        raise GmiouError(
            f"{path}: its coordinates do not convert to WGS 84: correct its CRS or control points"
        ) from error


def _fit(points: list[Any], crs: Any) -> tuple[Any, Any]:
    """A spline through control points, and its CRS.

    Degrees jump at the antimeridian and curve near the poles, so the spline lies in a plane that
    touches the Earth under the scene, unless the scene is straighter in its own CRS.
    """
    from rasterio import control, transform, warp

    pixels = np.array([(point.row, point.col) for point in points])
    places = np.array([(point.x, point.y) for point in points])
    if np.linalg.matrix_rank(pixels - pixels[0]) < 2:
        raise ValueError("the control points lie in a line")
    frames = [(places, crs)]
    if crs.is_geographic:
        places[:, 0] -= 360 * np.round((places[:, 0] - places[0, 0]) / 360)
        longitude, latitude = places.mean(0)
        plane = f"+proj=aeqd +datum=WGS84 +lon_0={longitude} +lat_0={latitude}"
        frames.append((np.transpose(warp.transform(crs, plane, *places.T)), plane))

    def bend(places: np.ndarray) -> float:
        linear = np.column_stack([places - places.mean(0), np.ones(len(places))])
        misfit = linear @ np.linalg.lstsq(linear, pixels, rcond=None)[0] - pixels
        return round(np.abs(misfit).max(), 3)

    places, crs = min(frames, key=lambda frame: bend(frame[0]))
    rows = np.hstack([pixels, places]).tolist()
    return transform.GCPTransformer([control.GroundControlPoint(*row) for row in rows], True), crs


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
