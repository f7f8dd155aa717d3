from pathlib import Path

import numpy as np
import pytest

from gmiou_mmrotate.dota.labels import read_label_folder, read_labels
from tests.dota.convert.sets import (
    FORMATS_NAMED,
    SLANTED,
    SLANTED_ROW,
    coco,
    convert,
    ious,
    labelme,
    labels_in,
    outline,
)

SHIP = outline(SLANTED)
MASK = {"segmentation": {"counts": [1, 2], "size": [100, 200]}, "bbox": [1, 2, 4, 2]}
HALVES = [[[0, 0], [10, 0], [10, 5], [0, 5]], [[30, 0], [40, 0], [40, 5], [30, 5]]]
WHOLE = [[0, 0], [40, 0], [40, 5], [0, 5]]


@pytest.mark.parametrize(
    ("image", "file", "name", "source"),
    [
        ("{}/a.png", "{}/_annotations.coco.json", "a.png", "set"),  # Roboflow
        ("{}2017/a.png", "annotations/instances_{}2017.json", "a.png", "set"),
        ("{}/images/a.png", "coco/instances_{}.json", "a.png", "set/coco"),
        ("images/{}/a.png", "annotations/{}.json", "C:\\mine\\a.png", "set"),
    ],
)
def test_coco_layouts(capsys, image, file, name, source):
    files = {image.format(subset): None for subset in ("train", "valid")}
    files[file.format("train")] = coco(name=name)
    files[file.format("valid")] = "\ufeff" + coco(SHIP, name=name)
    assert convert(files, source=source) == 0
    assert labels_in("out/train") == {"a": ""} and labels_in("out/val") == {"a": SLANTED_ROW}
    assert "classes: ship\n" in capsys.readouterr().out


def test_one_coco_file_as_the_source(capsys):
    files = {
        "images/a.png": None,
        "images/b.png": None,
        "ann/1.json": coco(SHIP),
        "ann/2.json": coco(),
    }
    assert convert(files) == 1 and "both list" in capsys.readouterr().err
    assert convert({}, source="set/ann/1.json") == 0
    assert labels_in("out") == {"a": SLANTED_ROW} and "lists: 'b.png'" in capsys.readouterr().out


def test_coco_parts_and_crowds(capsys):
    assert convert({"a.png": None, "a.json": coco(outline(*HALVES), {**MASK, "iscrowd": 1.0})}) == 0
    labels = read_labels("out/labelTxt/a.txt")
    assert ious(labels.polygons, [WHOLE, [[1, 2], [5, 2], [5, 4], [1, 4]]]).min() > 0.999
    assert labels.difficulty.tolist() == [0, 1] and "1 crowd(s)" in capsys.readouterr().out


def test_vhr10_agrees_with_its_dota_labels(real_data):
    if not (source := real_data / "vhr10/coco/instances_val.json").exists():
        pytest.skip("there is no VHR-10")
    assert convert({}, source=source) == 0
    found, truth = (
        read_label_folder(top / "val/labelTxt") for top in (Path("out"), real_data / "vhr10")
    )
    assert {n: x.names for n, x in found.items()} == {n: x.names for n, x in truth.items()}
    overlaps = np.hstack([ious(found[name].polygons, truth[name].polygons) for name in truth])
    assert len(overlaps) == 932 and overlaps.min() > 0.98  # Its corners are rounded to 0.1 px.


def test_labelme_shapes(capsys):
    content = labelme(
        {"shape_type": "rectangle", "points": [[40, 0], [0, 5]], "difficult": True},
        {"shape_type": "rectangle", "points": WHOLE, "group_id": 0},
        {"shape_type": "circle", "points": [[10, 10], [13, 14]]},
        {"shape_type": "oriented_rectangle", "points": SLANTED},
        {"shape_type": "point", "points": [[1, 1]]},
        *({"points": half, "group_id": 0} for half in HALVES),
    )
    assert convert({"images/a.png": None, "images/b.png": None, "json/a.JSON": content}) == 0
    labels, square = read_labels("out/labelTxt/a.txt"), [[5, 5], [15, 5], [15, 15], [5, 15]]
    assert ious(labels.polygons, [WHOLE, WHOLE, square, SLANTED, WHOLE]).min() > 0.999
    assert labels.difficulty.tolist() == [1, 0, 0, 0, 0]
    report = capsys.readouterr().out
    assert all(note in report for note in ("1 point(s)", "1 polygon(s) are joined", "'b.png'"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(MASK), FORMATS_NAMED),
        (labelme({"label": " ", "points": SLANTED}), "a class has no name"),
        (coco({**MASK, "iscrowd": 1, "attributes": {}}), "export the objects as polygons"),
        (coco({"bbox": [1, 2, 3, 4, 0.5]}), FORMATS_NAMED),
        (coco({"bbox": [1, 2, 3, 4], "angle": 30}), FORMATS_NAMED),
        (coco(SHIP, {**SHIP, "category_id": 7}), "a.json, annotation 2: its category_id, '7'"),
        (coco(SHIP, name="b.png"), "there is no image 'b.png'"),
        (coco(SHIP, size=(100, 200)), "100 x 200"),
        (coco(SHIP)[:-1], "line 1"),
        (labelme({"shape_type": "cuboid", "points": SLANTED}), FORMATS_NAMED),
        (labelme({"shape_type": "rotation", "points": SLANTED[:2]}), "shape 1: a rotation cannot"),
        (labelme({}), "a.json, shape 1: 'points' is missing"),
        (labelme(width=50), "50 x 100"),
    ],
    ids=lambda value: value[:20],
)
def test_faults(capsys, content, message):
    assert convert({"a.png": None, "a.json": content}) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("out").exists()
