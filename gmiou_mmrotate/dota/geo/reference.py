"""Where an image's pixels lie on the Earth."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gmiou_mmrotate.errors import GmiouError

WGS84 = "EPSG:4326"


def reproject(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """(..., 2) points from one CRS to another, east first. Raises whatever GDAL does."""
    from rasterio import Env, warp

    with Env():
        moved = np.stack(warp.transform(source, target, *points.reshape(-1, 2).T), axis=-1)
    if not np.isfinite(moved).all() or (target == WGS84 and (np.abs(moved[:, 1]) > 90).any()):
        raise ValueError("not on the Earth")
    return moved.reshape(points.shape)


@dataclass(frozen=True)
class Georeference:
    """Points are (..., 2), and pixels count from the scene's top left corner."""

    path: Path
    size: tuple[int, int]
    crs: Any  # the image's own
    _placement: Any
    _plane: Any  # the CRS that the placement works in

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Longitude and latitude in WGS 84."""
        columns, rows = pixels.reshape(-1, 2).T
        with _placing(self.path):
            places = np.stack(self._placement.xy(rows, columns, offset="ul"), axis=-1)
            return reproject(places, self._plane, WGS84).reshape(pixels.shape)

    def to_pixels(self, points: np.ndarray, crs: Any) -> np.ndarray:
        with _placing(self.path):
            xs, ys = reproject(points, crs, self._plane).reshape(-1, 2).T
            if self._plane.is_geographic:  # A grid of degrees may run on past 180.
                middle, _ = self._placement.xy(self.size[1] / 2, self.size[0] / 2)
                xs -= 360 * np.round((xs - middle) / 360)
            rows, columns = self._placement.rowcol(xs, ys, op=np.positive)  # not rounded
        return np.stack([columns, rows], axis=-1).reshape(points.shape)


def read_georeference(path: Path | str) -> Georeference | None:
    """How an image lies on the Earth, by its transform, world file or control points.

    None if it has none of them, or no CRS. Call it before the detector runs: it also finds what
    would stop the GeoJSON being written.
    """
    from rasterio import CRS, transform

    from gmiou_mmrotate.dota.images.gdal import is_map, open_raster

    if not is_map(path := Path(path)):
        return None
    with open_raster(path) as raster:
        affine, size = raster.transform, (raster.width, raster.height)
        points, crs = raster.gcps if affine.is_identity else ([], raster.crs)
    # QGIS and ArcGIS keep a world file's CRS here, but GDAL does not look.
    prj = next(filter(Path.is_file, map(path.with_suffix, (".prj", ".PRJ"))), None)
    if not crs and not prj:
        return None
    with _placing(path):
        if prj and not crs:
            crs = CRS.from_wkt(prj.read_text(encoding="utf-8-sig", errors="replace"))
        placement, plane = (
            _fit(points, crs) if points else (transform.AffineTransformer(affine), crs)
        )
        georeference = Georeference(path, size, crs, placement, CRS.from_user_input(plane))
    georeference(np.divide(size, 2))
    return georeference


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
