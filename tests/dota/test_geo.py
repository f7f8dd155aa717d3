import json

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from geographiclib.geodesic import Geodesic
from PIL import Image
from rasterio import CRS, Affine, warp
from rasterio.control import GroundControlPoint

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geo import read_georeference, to_geojson
from gmiou_mmrotate.dota.images import read_image
from gmiou_mmrotate.errors import GmiouError

ORIGIN = np.array([391_000, 5_820_000])  # Berlin, in UTM zone 33
CORNERS = np.array([[10.25, 20], [60, 25.5], [58, 45], [8, 40]])


def scene(folder, **place):
    with rasterio.open(folder / "a.tif", "w", "GTiff", 100, 100, 1, dtype="uint8", **place):
        return folder / "a.tif"


def features(path, *polygons):
    count = len(polygons)
    detections = Detections(["a"], ["ship"], [0] * count, [0] * count, [0.75] * count, polygons)
    collection = json.loads(json.dumps(to_geojson(detections, read_georeference(path))))
    assert collection.keys() == {"type", "features"} and collection["type"] == "FeatureCollection"
    return collection["features"]


def to_utm(degrees, meridian):
    """Krüger's series for WGS 84, good to a millimetre: an oracle that shares nothing with PROJ."""
    longitude, latitude = np.radians(np.array(degrees) - (meridian, 0)).T
    n = 1 / (2 * 298.257223563 - 1)
    radius, e = 6378137 / (1 + n) * (1 + n**2 / 4 + n**4 / 64), 2 * n**0.5 / (1 + n)
    t = np.sinh(np.arctanh(np.sin(latitude)) - e * np.arctanh(e * np.sin(latitude)))
    z = np.arctan(t / np.cos(longitude)) + 1j * np.arctanh(np.sin(longitude) / np.hypot(1, t))
    alphas = (n / 2 - 2 * n**2 / 3 + 5 * n**3 / 16, 13 * n**2 / 48 - 3 * n**3 / 5, 61 * n**3 / 240)
    z = 0.9996 * radius * (z + sum(a * np.sin(2 * j * z) for j, a in enumerate(alphas, 1)))
    return np.stack([500_000 + z.imag, z.real], axis=-1)


@pytest.mark.parametrize("by_control_points", [False, True])
@pytest.mark.parametrize("corners", [CORNERS, CORNERS[::-1]])
@pytest.mark.parametrize(
    "matrix", [[[0.3, 0], [0, -0.3]], [[0.3, 0], [0, 0.3]], [[0.24, 0.18], [0.18, -0.24]]]
)
def test_corners_in_a_utm_scene(tmp_path, matrix, corners, by_control_points):
    (a, b), (d, e) = matrix
    transform = Affine(a, b, ORIGIN[0], d, e, ORIGIN[1])
    grid = [(x, y) for x in (0, 100) for y in (0, 100)]
    points = [GroundControlPoint(y, x, *(np.dot(matrix, (x, y)) + ORIGIN)) for x, y in grid]
    place = {"gcps": points} if by_control_points else {"transform": transform}
    (feature,) = features(scene(tmp_path, crs="EPSG:32633", **place), corners)

    assert feature["properties"].items() >= {"image": "a", "class": "ship", "score": 0.75}.items()
    (ring,) = feature["geometry"]["coordinates"]
    assert len(ring) == 5 and ring[0] == ring[-1]
    x, y = (np.array(ring) - ring[0]).T
    assert (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() > 0  # anticlockwise
    pixels = (to_utm(ring, meridian=15) - ORIGIN) @ np.linalg.inv(matrix).T
    assert np.linalg.norm(corners[:, None] - pixels, axis=-1).min(1).max() < 0.01


def test_a_box_on_the_antimeridian_is_cut(tmp_path):
    path = scene(tmp_path, crs="EPSG:4326", transform=Affine(0.001, 0, 179.97, 0, -0.001, -16))
    crossing, beyond = (f["geometry"] for f in features(path, CORNERS, CORNERS + 30))
    west, east = shapely.geometry.shape(crossing).geoms
    assert west.bounds[2] == 180 and east.bounds[0] == -180
    assert west.exterior.is_ccw and east.exterior.is_ccw
    assert west.area + east.area == pytest.approx(shapely.Polygon(CORNERS).area * 1e-6)
    assert beyond["coordinates"][0][0] == pytest.approx([-179.98975, -16.05])


def test_no_detections(tmp_path):
    assert features(scene(tmp_path, crs="EPSG:4326", transform=Affine.scale(0.1, -0.1))) == []


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_plain_images_have_no_georeference(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), np.zeros((5, 5), np.uint8))
    assert read_georeference(tmp_path / name) is None


@pytest.mark.parametrize("crs", ["EPSG:4326", 'LOCAL_CS["site",UNIT["metre",1]]'])
def test_a_crs_that_is_not_on_the_earth(tmp_path, crs):
    with pytest.raises(GmiouError, match=r"a\.tif.*CRS"):
        read_georeference(scene(tmp_path, crs=crs, transform=Affine(1, 0, 4e5, 0, -1, 5e6)))


def write_world_file(path):
    # Its last two lines give the centre of the first pixel.
    path.write_text(f"0.5\r\n0\r\n0\r\n-0.5\r\n{ORIGIN[0] + 0.25}\r\n{ORIGIN[1] - 0.25}\r\n")


def assert_placed_by_the_world_file(path):
    metres = to_utm(read_georeference(path)(CORNERS), meridian=15) - ORIGIN
    np.testing.assert_allclose(metres, CORNERS * (0.5, -0.5), atol=0.005)


@pytest.mark.parametrize("crs_file", ["prj", "aux"])
@pytest.mark.parametrize(("suffix", "world"), [("png", "pgw"), ("jpg", "wld"), ("tif", "TFW")])
def test_a_world_file(tmp_path, suffix, world, crs_file):
    cv2.imwrite(str(path := tmp_path / f"a.b.{suffix}"), np.zeros((100, 100), np.uint8))
    write_world_file(tmp_path / f"a.b.{world}")
    assert read_georeference(path) is None
    wkt = CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI" if crs_file == "prj" else None)
    if crs_file == "prj":
        (tmp_path / "a.b.prj").write_text(wkt + "\r\n", encoding="utf-8-sig")
    else:
        (tmp_path / f"{path.name}.aux.xml").write_text(f"<PAMDataset><SRS>{wkt}</SRS></PAMDataset>")
    assert_placed_by_the_world_file(path)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("orientation", [4, 6])
def test_a_map_is_not_turned_by_its_exif_orientation(tmp_path, suffix, orientation):
    stored, exif = np.arange(200, dtype=np.uint8).reshape(10, 20), Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(path := tmp_path / f"a{suffix}", exif=exif)
    write_world_file(tmp_path / "a.wld")
    (tmp_path / "a.prj").write_text(CRS.from_epsg(32633).to_wkt())
    np.testing.assert_array_equal(read_image(path)[..., 0], stored)
    assert_placed_by_the_world_file(path)


@pytest.mark.parametrize("count", [3, 10])
@pytest.mark.parametrize(
    ("crs", "corner", "pixel"),
    [
        ("EPSG:32660", (800_000, 2_000_000), 10),  # across the antimeridian
        ("EPSG:32633", (500_000, 8_400_000), 10),  # at 75° N
        ("EPSG:3413", (-50_000, 50_000), 10),  # around the pole
        ("EPSG:4326", (179.5, 75), 1e-4),  # a grid of degrees
    ],
)
def test_control_points_in_degrees_place_a_scene_within_a_pixel(
    tmp_path, crs, corner, pixel, count
):
    def truth(points):
        degrees = np.transpose(
            warp.transform(crs, "EPSG:4326", *(points * (pixel, -pixel) + corner).T)
        )
        degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
        return degrees

    grid = np.mgrid[0 : 10_000 : count * 1j, 0 : 10_000 : count * 1j].reshape(2, -1).T
    points = [GroundControlPoint(y, x, *to) for (x, y), to in zip(grid, truth(grid), strict=True)]
    asked = np.random.default_rng(0).uniform(0, 10_000, (200, 2))
    found = read_georeference(scene(tmp_path, crs="EPSG:4326", gcps=points))(asked)
    longitude, latitude = (found - truth(asked)).T
    east = ((longitude + 180) % 360 - 180) * np.cos(np.radians(found[:, 1]))
    assert np.hypot(east, latitude).max() * 111_700 < (10 if pixel == 10 else 2)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_control_points_in_a_line_are_refused(tmp_path, count):
    points = [GroundControlPoint(n * 9, n * 9, 10 + n / 100, 50 + n / 100) for n in range(count)]
    with pytest.raises(GmiouError, match=r"a\.tif.*control points"):
        read_georeference(scene(tmp_path, crs="EPSG:4326", gcps=points))


@pytest.mark.parametrize(
    ("crs", "place", "pixel"),
    [
        ("EPSG:32633", (13.4, 52.5), 0.5),
        ("EPSG:3857", (15.6, 78.2), 2),  # Its metres are five times too long here.
        ("EPSG:4326", (-70, -65), 1e-5),
        ("EPSG:4326", (180, -16), 1e-5),
        ("EPSG:2263", (-74, 40.7), 1),  # in feet
        ("EPSG:3413", (100, 89.9), 1),  # North is far from up.
        ("EPSG:27700", (-1, 53), 0.01),
    ],
)
@pytest.mark.parametrize("bearing", [0.5, 37, 90, 151])
def test_measures_of_a_box_laid_out_along_geodesics(tmp_path, crs, place, pixel, bearing):
    length, width = 120, 25
    turn, reach = np.degrees(np.arctan2(width, length)), np.hypot(length, width) / 2
    ends = [
        Geodesic.WGS84.Direct(
            place[1], place[0], bearing + angle, reach, Geodesic.STANDARD | Geodesic.LONG_UNROLL
        )
        for angle in (-turn, turn, 180 - turn, 180 + turn)
    ]
    xs, ys = warp.transform(
        "EPSG:4326", crs, *([end[key] for end in ends] for key in ("lon2", "lat2"))
    )
    pixels = (np.transpose([xs, ys]) - (xs[0], ys[0])) / (pixel, -pixel)
    path = scene(tmp_path, crs=crs, transform=Affine(pixel, 0, xs[0], 0, -pixel, ys[0]))
    for feature in features(path, pixels, np.roll(pixels, 1, axis=0), pixels[::-1]):
        sizes = [feature["properties"][key] for key in ("length_m", "width_m", "area_m2")]
        assert sizes == pytest.approx([length, width, length * width], rel=1e-3)
        assert feature["properties"]["bearing_deg"] == pytest.approx(bearing, abs=0.02)
