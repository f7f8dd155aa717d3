import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from rasterio.control import GroundControlPoint

from gmiou_mmrotate.dota.labels import read_labels
from tests.dota.convert.sets import DOTA, SLANTED, convert, geotiff, ious, labels_in, subsets_in
from tests.dota.raster_files import write_tiff

SHIP = shapely.Polygon(SLANTED)


def layer(
    name,
    shapes=(SHIP,),
    fields=None,
    to=None,
    crs="EPSG:32633",
    corner=(391_000, 5_820_000),
    pixel=0.5,
    **options,
):
    """Shapes in the pixels of `geotiff`, saved in the CRS `to` by GeoPandas."""
    placed = shapely.transform(list(shapes), lambda xy: xy * (pixel, -pixel) + corner)
    fields = {"Class": "ship"} if fields is None else fields
    frame = geopandas.GeoDataFrame(geometry=placed, crs=crs).assign(**fields)
    frame.to_crs(to or crs).to_file(Path("set", name), **options)


@pytest.mark.parametrize(
    ("name", "to", "place"),
    [
        ("x.gpkg", None, {}),
        ("x.shp", "EPSG:3857", {}),
        ("x.geojson", "EPSG:4326", {}),
        ("x.geojson", "EPSG:3035", {}),  # north first
        ("x.fgb", "EPSG:4326", {"crs": "EPSG:27700", "corner": (450_000, 300_000)}),
        ("x.gpkg", "EPSG:32760", {"crs": "EPSG:4326", "corner": (179.999, -16), "pixel": 1e-5}),
        ("x.gpkg", "EPSG:4326", {"crs": "EPSG:3413", "corner": (-50, 25)}),  # around the pole
    ],
)
def test_a_layer_in_any_crs(name, to, place):
    geotiff("set/a.tif", **place)
    layer(name, [SHIP, shapely.segmentize(SHIP, 5)], to=to, **place)
    assert convert({}) == 0
    labels = read_labels("out/labelTxt/a.txt")
    assert labels.names == ["ship"] * 2 and ious(labels.polygons, [SLANTED] * 2).min() > 0.995


def test_a_raster_with_control_points():
    geotiff("set/a.tif")
    grid = [(x, y) for x in (0, 200) for y in (0, 100)]
    points = [GroundControlPoint(y, x, 15 + x * 1e-5, 50 - y * 1e-5) for x, y in grid]
    write_tiff(Path("set/a.tif"), np.zeros((1, 100, 200), np.uint8), crs="EPSG:4326", gcps=points)
    layer("x.gpkg", to="EPSG:32633", crs="EPSG:4326", corner=(15, 50), pixel=1e-5)
    assert convert({}, source="set/x.gpkg") == 0
    assert ious(read_labels("out/labelTxt/a.txt").polygons, [SLANTED]).min() > 0.995


def test_polygons_go_to_the_images_that_they_lie_on(capsys):
    for name, x in (("train/a", 391_000), ("val/b", 391_100), ("val/far", 500_000)):
        geotiff(f"set/{name}.tif", corner=(x, 5_820_000))
    shapes = [
        SHIP,
        shapely.box(190, 0, 210, 9),
        shapely.box(0, 101, 9, 109),
        shapely.Point(5, 5),
        None,
    ]
    layer("x.gpkg", shapes, {"label": ["ship", "long boat", "ship", None, None]})
    assert convert({"photo.png": None}) == 0
    assert subsets_in("out") == {"train": ["a"], "val": ["b"]}
    assert read_labels("out/train/labelTxt/a.txt").names == ["ship", "long-boat"]
    assert labels_in("out/val") == {"b": "10 0 10 9 -10 9 -10 0 long-boat 0\n"}
    report = capsys.readouterr().out
    assert all(x in report for x in ("'photo.png'", "'far.tif'", "2 feature(s)", "1 polygon(s)"))


@pytest.mark.parametrize(
    ("fields", "flags", "name"),
    [
        ({"id": 1}, [], "boats"),
        ({"kind": 3}, ["--class-field", "KIND"], "3"),
        ({"class": "x"}, ["--class-field", "layer"], "boats"),
    ],
)
def test_where_the_class_is(fields, flags, name):
    geotiff("set/a.tif")
    layer("boats.shp", fields=fields)
    assert convert({}, *flags) == 0
    assert read_labels("out/labelTxt/a.txt").names == [name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": {"kind": "x"}}, "--class-field: 'kind', or 'layer'"),
        ({"fields": {"class": ""}}, "x.gpkg, layer 'x': feature 1: its 'class' is empty"),
        ({"crs": "EPSG:32634"}, "no polygon lies on an image"),
        ({"crs": "EPSG:4326"}, "its coordinates do not fit its CRS"),
    ],
)
def test_faults(capsys, options, message):
    geotiff("set/a.tif")
    layer("x.gpkg", **options)
    assert convert({}) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_shapefile_without_its_crs_and_a_file_of_another_kind(capsys):
    geotiff("set/a.tif")
    layer("x.shp")
    Path("set/x.prj").unlink()
    assert convert({}) == 1 and "it has no CRS" in capsys.readouterr().err
    assert convert({"x.shp": "<OGRVRTDataSource/>"}) == 1
    assert "not a .shp file" in capsys.readouterr().err


@pytest.mark.parametrize(("old", "new"), [('"Feature"', '"feature"'), ("391041.5", '"n/a"')])
def test_a_broken_feature_is_not_passed_over(capsys, old, new):
    geotiff("set/a.tif")
    layer("x.geojson", [SHIP, SHIP])
    assert convert({"x.geojson": Path("set/x.geojson").read_text().replace(old, new, 1)}) == 1
    assert "x.geojson cannot be read" in capsys.readouterr().err


def test_without_pyogrio(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    assert convert({"a.png": None, "area.geojson": "{}"}) == 1
    assert "pip install pyogrio" in capsys.readouterr().err
    assert convert({"images/a.png": None, "labelTxt/a.txt": DOTA}) == 0
