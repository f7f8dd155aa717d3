"""Boxes are written as each format defines them, and must come back."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.labels import read_label_folder, read_labels
from tests.dota.convert.sets import (
    DOTA,
    FORMATS_NAMED,
    SLANTED,
    SLANTED_ROW,
    coco,
    convert,
    dior,
    element,
    geotiff,
    hrsc,
    ious,
    labelme,
    labels_in,
    outline,
    subsets_in,
    xml,
)

BOXES = np.random.default_rng(0).uniform([0, 0, 3, 3, -1.57], [200, 100, 90, 20, 1.57], (30, 5))
CORNERS = [cv2.boxPoints(((x, y), (w, h), np.degrees(a))).tolist() for x, y, w, h, a in BOXES]


def with_midpoints(corners):
    return np.stack([corners, (corners + np.roll(corners, -1, axis=0)) / 2], 1).reshape(-1, 2)


def cvat_box(x, y, w, h, angle):
    attributes = {"rotation": np.degrees(angle) % 360}
    return {"segmentation": [], "bbox": [x - w / 2, y - h / 2, w, h], "attributes": attributes}


def cvat_xml(x, y, w, h, angle):
    sides = element("bndbox", xmin=x - w / 2, ymin=y - h / 2, xmax=x + w / 2, ymax=y + h / 2)
    rotation = element("attribute", name="rotation", value=np.degrees(angle) % 360)
    return f"{sides}<attributes>{rotation}</attributes>"


def voc(boxes):
    return {"a.xml": xml("</object><object><name>ship</name>".join(boxes))}


def text_rows(template, boxes):
    return "".join(template.format(" ".join(map(str, np.ravel(box)))) + "\n" for box in boxes)


def geojson(boxes):
    """Over the image of `geotiff`."""
    shapes = shapely.polygons(np.multiply(boxes, (0.5, -0.5)) + np.array([391_000, 5_820_000]))
    ship = {"type": "Feature", "properties": {"class": "ship"}}
    features = [{**ship, "geometry": shape.__geo_interface__} for shape in shapes]
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    return json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})


FILES = {
    "DOTA": {"labelTxt/a.txt": text_rows("{} ship", CORNERS)},
    "YOLO-OBB": {
        "labels/a.txt": text_rows("0 {}", np.divide(CORNERS, (200, 100))),
        "classes.txt": "ship",
    },
    "GIS": {"x.geojson": geojson(CORNERS)},
    "LabelMe": {"a.json": labelme(*({"points": box} for box in CORNERS))},
    "roLabelImg": voc(
        element("robndbox", cx=x, cy=y, w=w, h=h, angle=a % np.pi) for x, y, w, h, a in BOXES
    ),
    "CVAT's XML": voc(cvat_xml(*box) for box in BOXES),
    "COCO": {"x.json": coco(*map(outline, CORNERS), name="a.tif")},
    "COCO outlines": {
        "x.json": coco(*(outline(with_midpoints(box)) for box in CORNERS), name="a.tif")
    },
    "COCO from CVAT": {"x.json": coco(*(cvat_box(*box) for box in BOXES), name="a.tif")},
    "X-AnyLabeling": {
        "a.json": labelme(
            *({"points": box, "shape_type": "rotation", "direction": 1} for box in CORNERS)
        )
    },
    "HRSC2016": {"a.xml": hrsc(*BOXES)},
    "DIOR-R": voc(map(dior, CORNERS)),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_comes_back_through_each_that_we_write(name):
    geotiff("set/images/a.tif")
    assert convert(FILES[name], "--to", "dota") == 0
    assert ious(read_labels("out/labelTxt/a.txt").polygons, CORNERS).min() > 0.999
    inside = (np.abs(np.divide(CORNERS, (200, 100)) - 0.5) < 0.5).all((1, 2))
    # YOLO has no corner outside the image, so a box that has one is cut.
    for to, kept in (("labelme", slice(None)), ("yolo", inside)):
        assert main(["convert", "set", "--to", to, "--out", to]) == 0
        assert main(["convert", to, "--out", f"{to}_back"]) == 0
        back = read_labels(f"{to}_back/labelTxt/a.txt")
        assert back.names == ["ship"] * len(CORNERS)
        assert ious(back.polygons, CORNERS)[kept].min() > 0.999


@pytest.mark.parametrize(
    "files",
    [
        {"labelTxt/a.txt": "100 50 40 10 0.3 ship"},
        {"labelTxt/a.txt": "0 .1 .1 .5 .1 .5 .3 .1 .3"},
        {"labels/a.txt": "ship 100 50 40 10 0.3"},
        {"labels/a.txt": "0 .5 .5 .1 .1", "classes.txt": "ship"},
        {"a.json": '{"objects": [{"geometryType": "polygon"}]}'},
        {"via.json": '{"a.png": {"regions": []}}'},
        {"a.xml": "<labels><box/></labels>"},
        {"annotations.xml": '<annotations><image name="a.png"/></annotations>'},
        {"boxes.csv": "image,x,y,w,h,angle\na.png,100,50,40,10,30"},
        {"a.kml": "<kml/>"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_an_unknown_dialect_gets_the_formats_that_we_read(capsys, files):
    assert convert({"images/a.png": None, **files}) == 1
    message = capsys.readouterr().err
    assert all(name in message for name in (FORMATS_NAMED, "COCO", "LabelMe", "GIS", "labelTxt/"))
    assert not Path("out").exists()


def test_what_a_dota_source_is_told(capsys):
    tile = "a__200__0___0"
    files = {f"images/{tile}.png": None, f"annfiles/{tile}.txt": DOTA, "scene_labels/a.txt": DOTA}
    assert convert(files) == 0
    report = capsys.readouterr().out
    assert "convert before you split" in report and "train needs no conversion" in report


def test_vhr10s_polygons_give_its_rectangles(real_data):
    source = real_data / "vhr10"
    assert main(["convert", str(source / "coco/instances_val.json"), "--out", "out"]) == 0
    ours, theirs = (read_label_folder(root / "val/labelTxt") for root in (Path("out"), source))
    assert ours.keys() == theirs.keys()
    for name, labels in theirs.items():  # whose corners are rounded to 0.1 px
        assert ours[name].names == labels.names
        assert ious(ours[name].polygons, labels.polygons).min() > 0.98


def test_to_labelme_and_back():
    rows = {"a": "0 0 50.5 3 60 40 -5 20 café 1\n" + SLANTED_ROW, "empty": ""}
    files = {f"val/labelTxt/{name}.txt": text for name, text in rows.items()}
    files |= dict.fromkeys(["val/images/a.png", "val/images/empty.png", "test/images/b.png"])
    assert convert(files, "--to", "labelme") == 0
    content = json.loads(Path("out/val/a.json").read_text())
    assert content["imageData"] is None and Path("out/val", content["imagePath"]).is_file()
    assert content["shapes"][1].items() >= {"points": SLANTED, "shape_type": "polygon"}.items()
    assert main(["convert", "out", "--out", "back"]) == 0
    assert labels_in("back/val") == rows and subsets_in("back")["test"] == ["b"]


def test_hrsc2016_as_it_is_published():
    # A ship of the data set, whose bow is marked at (964, 290).
    ship = hrsc((582.9349, 353.2006, 778.1303, 174.2541, -0.2144308))
    files = {"ImageSets/trainval.txt": "1\n2", "ImageSets/val.txt": "2", "ImageSets/test.txt": "3"}
    for name, copy in (("1", "Train"), ("2", "Train"), ("3", "Test")):
        for top in ("FullDataSet", copy):
            files |= {f"{top}/AllImages/{name}.png": None, f"{top}/Annotations/{name}.xml": ship}
        files |= dict.fromkeys(f"FullDataSet/{f}/{name}.png" for f in ("Segmentations", "LandMask"))
    assert convert(files) == 0
    assert subsets_in("out") == {"train": ["1"], "val": ["2"], "test": ["3"]}
    (corners,) = read_labels("out/val/labelTxt/2.txt").polygons
    assert np.hypot(*(corners[1:3].mean(0) - (964, 290))) < 25


def test_dior_as_it_is_published():
    files = {"ImageSets/Main/train.txt": "1", "ImageSets/Main/test.txt": "2"}
    for name, subset in (("1", "trainval"), ("2", "test")):
        files[f"JPEGImages-{subset}/{name}.jpg"] = None
        files[f"Annotations/Oriented Bounding Boxes/{name}.xml"] = xml(dior(SLANTED))
        files[f"Annotations/Horizontal Bounding Boxes/{name}.xml"] = "<annotation/>"
    assert convert(files) == 0
    assert labels_in("out/test") == {"2": SLANTED_ROW.replace("ship 0", "ship 1")}


THREE = {"images/a.png": None, "labelTxt/a.txt": DOTA + SLANTED_ROW + DOTA.replace("small", "big")}


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--drop", "Ship", "--drop", "big vehicle"], ["small-vehicle"]),
        (["--rename", "small-vehicle=car", "big-vehicle=car"], ["car", "ship", "car"]),
        (["--rename", "small-vehicle=ship", "--drop", "ship"], ["ship", "big-vehicle"]),
    ],
)
def test_dropping_and_renaming(flags, names):
    assert convert(THREE, "--to", "dota", *flags) == 0
    labels = read_labels("out/labelTxt/a.txt")
    assert labels.names == names and labels.polygons[0, 0].tolist() == [20, 10]


def test_yolo_numbers_the_classes_that_are_left():
    assert convert(THREE, "--drop", "small-vehicle", "--rename", "big-vehicle=bus") == 0
    assert "0: ship\n  1: bus\n" in Path("out/data.yaml").read_text()
    assert [row[0] for row in Path("out/labels/a.txt").read_text().splitlines()] == ["0", "1"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--drop", "shp"], "no class 'shp' to drop or rename: the source has 'small-vehicle'"),
        (["--drop", "ship", "--rename", "ship=boat"], "'ship' is given twice"),
        (["--rename", "ship=a/b"], "cannot be part of a file name"),
        (["--class-field", "kind"], "DOTA labels take no --class-field"),
    ],
)
def test_an_edit_that_cannot_be_made(capsys, flags, message):
    assert convert(THREE, *flags) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()
