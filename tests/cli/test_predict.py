import json
import re

import cv2
import numpy as np
import pytest
import torch
from rasterio import CRS

from gmiou_mmrotate import cli
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.synthetic import write_scenes
from gmiou_mmrotate.dota.visualize import class_colour
from tests.dota.raster_files import write_tiff
from tests.stored import (
    bounds_of,
    save_tiny,
    tiny_checkpoint,
    use_white_rectangle_finder,
    with_rectangles,
)
from tests.tiny import tiny_config

RECTANGLES = [[10, 12, 34, 22], [84, 60, 104, 72], [150, 90, 162, 114]]


def gmiou(*arguments):
    return cli.main(list(map(str, arguments)))


@pytest.fixture
def predict(tmp_path, monkeypatch):
    use_white_rectangle_finder(monkeypatch)
    checkpoint = save_tiny(tmp_path)
    return lambda *args, out=tmp_path / "out": gmiou("predict", checkpoint, *args, "--out", out)


def save(path, rectangles=RECTANGLES):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", with_rectangles(200, 130, rectangles))[1])
    return path


def found_in(path):
    return bounds_of([row["polygon"] for row in json.loads(path.read_text())["detections"]])


def by_score(folder):
    found = read_detections(folder)
    found = found.select(np.argsort(-found.scores))
    names = zip(found.image_ids, found.class_ids, strict=True)
    return [(found.images[i], found.classes[c]) for i, c in names], found.scores, found.polygons


@pytest.mark.parametrize(
    ("tile_size", "tiled", "flags"),
    [(96, True, []), (128, True, []), (150, False, []), (150, False, ["--tta"])],
)
def test_it_agrees_with_split_test_and_merge(tmp_path, exact_cuda, tile_size, tiled, flags):
    data = scenes = tmp_path / "scenes"
    write_scenes(scenes, count=2, size=220 if tiled else 130, seed=3)
    checkpoint = save_tiny(tmp_path, tile_size=tile_size, tiled=tiled)
    if tiled:
        data = tmp_path / "split"
        folders = "--images", scenes / "images", "--labels", scenes / "labelTxt"
        assert not gmiou("split", *folders, "--out", data, "--size", tile_size, "--gap", 40)
    # One tile a batch on both sides, so that even the rounding is the same.
    tiny_config(**{"test_dataloader.batch_size": 1}).dump(config := tmp_path / "tiny.py")
    assert not gmiou("test", config, checkpoint, "--data", data, "--work-dir", tmp_path, *flags)
    assert not gmiou("merge", tmp_path / "test" / "tiles", "--out", tmp_path / "merged")
    options = "--gap", 40, "--batch-size", 1, *flags
    assert not gmiou("predict", checkpoint, scenes, *options, "--out", tmp_path / "out")

    names, scores, polygons = by_score(tmp_path / "out")
    true_names, true_scores, true_polygons = by_score(tmp_path / "merged")
    assert names == true_names and len(names) > 10
    np.testing.assert_allclose(scores, true_scores, atol=1e-6)
    if flags:  # A fused box may start at any corner.
        polygons, true_polygons = np.sort([polygons, true_polygons], axis=2)
    np.testing.assert_allclose(polygons, true_polygons, atol=1e-3)


def test_text_json_and_picture(predict, tmp_path):
    # A name like a tile's moves nothing.
    source = save(tmp_path / "in" / "quai é__96__500___500.png")
    assert predict(source.parent) == 0
    out = tmp_path / "out"
    text = read_detections(out)
    assert text.images == [source.stem] and bounds_of(text.polygons) == RECTANGLES
    record = json.loads((out / "json" / f"{source.stem}.json").read_text())
    assert (record["format"], record["width"], record["height"]) == (1, 200, 130)
    assert {row["class"] for row in record["detections"]} == {"truck"}
    assert found_in(out / "json" / f"{source.stem}.json") == RECTANGLES
    picture = cv2.imdecode(np.fromfile(out / "pictures" / f"{source.stem}.jpg", np.uint8), 1)
    coloured = np.ptp(picture[:130], axis=2) > 60
    assert coloured[10:14, 20].any() and not coloured[30:50].any()
    assert (np.abs(picture[130:] - np.array(class_colour(1))).max(2) < 20).any()  # the legend
    assert not (out / "geojson").exists()


def test_a_corrupt_image_is_named_and_the_rest_are_done(predict, tmp_path, capsys):
    for name in "abcd":
        save(tmp_path / "in" / f"{name}.png")
    (tmp_path / "in" / "b.png").write_bytes((tmp_path / "in" / "a.png").read_bytes()[:200])
    (tmp_path / "in" / "c.png").write_text("not an image")
    assert predict(tmp_path / "in") == 1
    errors = capsys.readouterr().err
    assert "b.png: truncated" in errors and "c.png: truncated" in errors and "2 of 4" in errors
    assert read_detections(tmp_path / "out").images == ["a", "d"]
    assert found_in(tmp_path / "out" / "json" / "d.json") == RECTANGLES


def test_inputs_of_one_stem_keep_their_own_outputs(predict, tmp_path):
    names = ["x/a.jpg", "x/a.png", "x/a_2.png", "y/A.png"]
    for index, name in enumerate(names):
        save(tmp_path / name, [[10 * index, 5, 10 * index + 9, 25]])
    assert predict(tmp_path / "x", tmp_path / "y", tmp_path / "y" / ".." / "x" / "a.png") == 0
    files = list((tmp_path / "out" / "json").iterdir())
    assert sorted(path.stem for path in files) == ["A_4", "a", "a_2", "a_3"]
    for path in files:
        index = names.index(json.loads(path.read_text())["source"].removeprefix(f"{tmp_path}/"))
        assert found_in(path)[0][0] == 10 * index
    assert len(read_detections(tmp_path / "out").images) == 4


def test_no_input_is_overwritten(predict, tmp_path, capsys):
    source = save(tmp_path / "pictures" / "a.jpg")
    (tmp_path / "link").symlink_to(tmp_path)
    before = source.read_bytes()
    assert predict(source, out=tmp_path / "link") == 1
    assert "both read and written" in capsys.readouterr().err
    assert predict(source.parent, out=source.parent) == 0
    assert source.read_bytes() == before


def test_faults_of_the_command_line_come_before_the_work(predict, tmp_path, capsys):
    source = save(tmp_path / "in" / "a.png")
    (tmp_path / "empty").mkdir()
    assert predict(source, tmp_path / "absent.png") == predict(tmp_path / "empty") == 1
    assert predict(source, "--gap", 500) == predict(source, out=source) == 1
    assert predict(source, "--custom-imports", "no_such_module") == 1
    assert len(capsys.readouterr().err.splitlines()) == 5 and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("kind", "advice"),
    [("truncated", "truncated"), ("text", "truncated"), ("mmrotate", "gmiou test CONFIG")],
)
@pytest.mark.parametrize("command", ["predict", "export"])
def test_a_checkpoint_that_is_not_ours(tmp_path, capsys, command, kind, advice):
    path, images = save_tiny(tmp_path), [save(tmp_path / "a.png")]
    if command == "export":
        images = pytest.importorskip("onnxruntime") and []
    if kind == "mmrotate":
        meta = dict(cfg="model = dict()", scale=np.ones(2))
        torch.save(dict(meta=meta, state_dict=tiny_checkpoint()["state_dict"]), path)
    else:
        path.write_bytes(path.read_bytes()[:5000] if kind == "truncated" else b"<html>")
    assert gmiou(command, path, *images, "--out", tmp_path / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "model.pth" in line and advice in line and not (tmp_path / "out").exists()


def save_geotiff(path, pixels, crs="EPSG:32633"):
    rasterio = pytest.importorskip("rasterio")
    place = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 100)
    count, height, width = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, place, pixels.dtype) as file:
        file.write(pixels)
    return path


# The first image is read by window, and a small second one ahead of its turn.
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_geojson_corners_in_a_utm_scene(predict, tmp_path, capsys, names):
    grey = with_rectangles(200, 130, RECTANGLES)[..., 0].astype(np.uint16) * 10
    pixels = np.stack([0 * grey, grey, 0 * grey, grey, grey])
    sources = [save_geotiff(tmp_path / f"{name}.tif", pixels) for name in names]
    assert predict(*sources, "--bands", 2, 4, 5, "--range", 0, 2550) == 0
    assert "a.tif: bands (2, 4, 5) as RGB, values 0 to 2550" in capsys.readouterr().out
    collection = json.loads((tmp_path / "out" / "geojson" / "a.geojson").read_text())
    assert collection["type"] == "FeatureCollection"
    rings = np.array([f["geometry"]["coordinates"][0] for f in collection["features"]])
    # Where a zone's meridian meets the equator, UTM is linear to well under a millimetre.
    radii = 6_378_137 * np.array([1, 1 - 0.00669437999014])
    metres = 0.9996 * radii * np.radians(rings[:, :4] - (15, 0))
    pixels = (metres - (0, 100)) / (0.5, -0.5)
    np.testing.assert_allclose(bounds_of(pixels), RECTANGLES, atol=0.01)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_nothing_is_detected_where_there_is_no_data(predict, tmp_path, capsys, names):
    border = with_rectangles(400, 130, [*RECTANGLES, (200, 0, 400, 130)]).transpose(2, 0, 1).copy()
    border[2, :, :200] = np.minimum(border[2, :, :200], 254)
    write_tiff(tmp_path / "a.tif", border, nodata=255)
    write_tiff(tmp_path / "b.tif", np.full_like(border, 255), nodata=255)
    assert predict(*(tmp_path / f"{name}.tif" for name in names)) == 0
    assert found_in(tmp_path / "out/json/a.json") == RECTANGLES
    assert not json.loads((tmp_path / "out/json/b.json").read_text())["detections"]
    assert re.search(r"b\.tif: (\d+) of \1 tile\(s\) have no data", capsys.readouterr().out)


def test_world_files_give_geojson_and_other_files_are_counted(predict, tmp_path, capsys):
    for name in "ab":
        save(tmp_path / "in" / f"{name}.png").with_suffix(".pgw").write_text(
            "0.001\n0\n0\n-0.001\n15.0005\n49.9995\n"
        )
    (tmp_path / "in/a.prj").write_text(CRS.from_epsg(4326).to_wkt(version="WKT1_ESRI"))
    (tmp_path / "in/c.h5").touch()
    assert predict(tmp_path / "in") == 0
    report = capsys.readouterr().out
    assert "b.png has no CRS" in report and "1 file(s) of no known image type: 'c.h5'" in report
    layer = json.loads((tmp_path / "out/geojson/a.geojson").read_text())
    rings = np.array([feature["geometry"]["coordinates"][0][:4] for feature in layer["features"]])
    np.testing.assert_allclose(bounds_of((rings - (15, 50)) * (1e3, -1e3)), RECTANGLES, atol=0.01)


def test_a_crs_off_the_earth_costs_only_the_geojson(predict, tmp_path, capsys):
    pixels = with_rectangles(200, 130, RECTANGLES).transpose(2, 0, 1)
    source = save_geotiff(tmp_path / "a.tif", pixels, 'LOCAL_CS["site",UNIT["metre",1]]')
    assert predict(source) == 1
    assert "a.tif" in capsys.readouterr().err
    assert bounds_of(read_detections(tmp_path / "out").polygons) == RECTANGLES
