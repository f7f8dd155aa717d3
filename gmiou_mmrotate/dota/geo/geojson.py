"""Detections on a georeferenced scene as GeoJSON in WGS 84 (RFC 7946)."""

from typing import Any

import numpy as np
import shapely
from shapely.geometry.polygon import orient

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geo.measures import MEASURES, measure
from gmiou_mmrotate.dota.geo.reference import Georeference

PROPERTIES = {"image": str, "class": str, "score": float, **dict.fromkeys(MEASURES, float)}

_DECIMALS = 9  # of a degree: a tenth of a millimetre


def to_geojson(detections: Detections, georeference: Georeference) -> dict[str, Any]:
    """A FeatureCollection of one scene's detections, each with the `PROPERTIES`."""
    if len(np.unique(detections.image_ids)) > 1:
        raise ValueError("a georeference places one scene: merge its tiles, and pass it alone")
    features = []
    if len(detections):
        corners, image = (
            georeference(detections.polygons),
            detections.images[detections.image_ids[0]],
        )
        names = [detections.classes[class_id] for class_id in detections.class_ids]
        columns = names, detections.scores.tolist(), *measure(corners).T.tolist()
        for geometry, *values in zip(_geometries(corners), *columns, strict=True):
            properties = dict(zip(PROPERTIES, (image, *values), strict=True))
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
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
