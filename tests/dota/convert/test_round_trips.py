"""Boxes are written as each format defines them, and must come back."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.labels import read_labels
from tests.dota.convert.sets import (
    DOTA,
    SLANTED,
    SLANTED_ROW,
    coco,
    convert,
    dior,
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


FILES = {
    "COCO": {"x.json": coco(*map(outline, CORNERS))},
    "COCO outlines": {"x.json": coco(*(outline(with_midpoints(box)) for box in CORNERS))},
    "COCO from CVAT": {"x.json": coco(*(cvat_box(*box) for box in BOXES))},
    "X-AnyLabeling": {
        "a.json": labelme(
            *({"points": box, "shape_type": "rotation", "direction": 1} for box in CORNERS)
        )
    },
    "HRSC2016": {"a.xml": hrsc(*BOXES)},
    "DIOR-R": {"a.xml": xml("</object><object><name>ship</name>".join(map(dior, CORNERS)))},
}


@pytest.mark.parametrize("name", FILES)
def test_each_format(name):
    assert convert({"a.png": None, **FILES[name]}) == 0
    assert ious(read_labels("out/labelTxt/a.txt").polygons, CORNERS).min() > 0.999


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
