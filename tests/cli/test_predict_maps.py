"""The layers and labels that `gmiou predict` writes."""

import json
import sys
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pytest
from rasterio import Affine

from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.labels import read_labels
from tests import stored
from tests.dota.raster_files import write_tiff
from tests.jobs import gmiou
from tests.stored import bounds_of, save_tiny, with_rectangles

OUT, PACKAGE = Path("out"), Path("out/detections.gpkg")
SMALL, LARGE = [10, 10, 30, 20], [40, 30, 80, 50]  # They score 0.898 and 0.892.


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored.use_white_rectangle_finder(monkeypatch)
    save_tiny(tmp_path)


def predict(*arguments):
    return gmiou("predict", "model.pth", *arguments, "--out", OUT)


def scene(name, boxes=(SMALL,), crs="EPSG:32633", corner=(500_000, 100), pixel=0.5):
    pixels = with_rectangles(90, 60, boxes).transpose(2, 0, 1)
    place = Affine(pixel, 0, corner[0], 0, -pixel, corner[1])
    return write_tiff(Path(name), pixels, crs=crs, transform=place if crs else None)


def images_in(package=PACKAGE, **options):
    return sorted(geopandas.read_file(package, **options)["image"])


@pytest.mark.parametrize(
    ("crs", "corner"),
    [
        ("EPSG:3857", (1_700_000, 14_000_000)),
        ("EPSG:27700", (450_000, 300_000)),
        ("EPSG:32660", (833_969, 100)),  # across the antimeridian
        ("+proj=laea +lat_0=50 +lon_0=9 +datum=WGS84", (1000, 2000)),
    ],
)
def test_geopandas_reads_the_layer_in_the_rasters_crs(crs, corner):
    assert predict(scene("a.tif", crs=crs, corner=corner), "--gpkg") == 0
    frame = geopandas.read_file(PACKAGE)
    assert frame.crs.equals(crs) and frame["class"].tolist() == ["truck"]
    np.testing.assert_allclose(frame.total_bounds - np.tile(corner, 2), [5, -10, 15, -5], atol=5e-3)
    in_degrees = geopandas.read_file(OUT / "geojson/a.geojson")
    area, perimeter = in_degrees.crs.get_geod().geometry_area_perimeter(
        frame.to_crs(4326).geometry[0]
    )
    for row in (frame.iloc[0], in_degrees.iloc[0]):
        assert row.area_m2 == pytest.approx(abs(area), rel=1e-3)
        if frame.geom_type[0] == "Polygon":
            assert 2 * (row.length_m + row.width_m) == pytest.approx(perimeter, rel=1e-3)


@pytest.mark.parametrize(("best_f1", "chosen"), [(0.895, ()), (0.1, ("--draw-score", 0.895))])
def test_layers_pictures_and_labels_share_a_threshold(best_f1, chosen):
    save_tiny(Path(), threshold=best_f1)
    flags = *chosen, "--gpkg", "--save-labels"
    assert predict(scene("a.tif", [SMALL, LARGE]), *flags) == 0
    assert bounds_of(read_detections(OUT).polygons) == [SMALL, LARGE]
    assert len(json.loads((OUT / "json/a.json").read_text())["detections"]) == 2
    assert images_in() == images_in(OUT / "geojson/a.geojson") == ["a"]
    assert bounds_of(read_labels(OUT / "pseudo_labels/labelTxt/a.txt").polygons) == [SMALL]
    coloured = np.ptp(cv2.imread("out/pictures/a.jpg"), axis=2) > 60
    assert coloured[8:13, 20].any() and not coloured[26:55].any()


def test_the_geopackage_follows_the_folder(capsys):
    assert predict(scene("a.tif")) == 0 and not PACKAGE.exists()
    Path("a.tif").unlink()
    assert predict(scene("b.tif"), scene("empty.tif", []), "--gpkg") == 0
    assert predict(scene("c.tif"), scene("plain.tif", crs=None)) == 0
    assert images_in() == ["a", "b", "c"] and not list(OUT.glob("before_*"))
    assert predict(scene("b.tif", [SMALL, LARGE]), scene("c.tif", crs="EPSG:32634")) == 0
    assert images_in(layer="detections") == ["a", "b", "b"]
    assert images_in(layer="detections_2") == ["c"] and "each CRS" in capsys.readouterr().out
    assert predict("b.tif", "--draw-score", 0.99) == 0
    assert images_in() == [] and len(list(OUT.glob("before_*/*.gpkg"))) == 1
    assert predict("plain.tif") == 0 and not PACKAGE.exists()


def test_a_corrected_geopackage_is_kept_and_converts_to_labels():
    Path("in").mkdir()
    assert predict(scene("in/a.tif"), "--gpkg") == 0
    geopandas.read_file(PACKAGE).assign(**{"class": "bus"}).to_file(PACKAGE, layer="detections")
    assert predict("in/a.tif") == 0
    (kept,) = OUT.glob("before_*/*.gpkg")
    assert gmiou("convert", kept.rename("in/x.gpkg"), "--out", "data") == 0
    labels = read_labels("data/labelTxt/a.txt")
    assert labels.names == ["bus"] and bounds_of(labels.polygons) == [SMALL]


def test_geojson_of_an_earlier_release_is_left_out_and_named(capsys):
    assert predict(scene("a.tif")) == 0
    (OUT / "geojson/a.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert predict(scene("b.tif"), "--gpkg") == 0
    assert images_in() == ["b"] and "lacks 1 image(s)" in capsys.readouterr().out


def test_refusals_come_before_the_work(capsys, monkeypatch):
    assert predict(scene("a.tif", crs=None), "--gpkg") == predict("a.tif", "--draw-score", 30) == 1
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    assert predict(scene("a.tif"), "--gpkg") == 1 and not OUT.exists()
    errors = capsys.readouterr().err
    assert all(x in errors for x in ("needs a georeferenced", "0 to 1", "pip install pyogrio"))


def test_labels_go_to_a_labelling_tool_and_back():
    assert predict(scene("a.tif", [SMALL, LARGE]), scene("b.tif", []), "--save-labels") == 0
    assert gmiou("convert", OUT / "pseudo_labels", "--to", "labelme", "--out", "fix") == 0
    assert gmiou("convert", "fix", "--out", "data") == 0
    assert bounds_of(read_labels("data/labelTxt/a.txt").polygons) == [SMALL, LARGE]
    assert Path("data/images/b.tif").read_bytes() == Path("b.tif").read_bytes()

    (OUT / "pseudo_labels/labelTxt/a.txt").write_text("# corrected")
    assert predict("a.tif", "--save-labels") == 0
    (kept,) = OUT.glob("before_*/pseudo_labels/labelTxt/*")
    assert kept.read_text() == "# corrected"
    assert predict("b.tif", "--gap", 8) == 0 and not list(OUT.glob("pseudo_labels/*/*"))
