import math
from pathlib import Path

import cv2
import numpy as np
import pytest

from gmiou_mmrotate.dota.labels import read_labels
from tests.dota.convert.sets import (
    FORMATS_NAMED,
    UPRIGHT,
    convert,
    element,
    labels_in,
    subsets_in,
    turned,
    xml,
)


def rotation(degrees):
    values = {"track_id": 7, "rotation": degrees}
    attributes = (element("attribute", name=name, value=value) for name, value in values.items())
    return f"<attributes>{''.join(attributes)}</attributes>"


@pytest.mark.parametrize(
    ("image", "label", "out"),
    [
        ("a.png", "a.xml", "out"),
        ("JPEGImages/a.jpg", "Annotations/a.XML", "out"),
        ("val/images/a.png", "val/labels/a.xml", "out/val"),
    ],
)
def test_rolabelimg_turns_clockwise_on_the_screen(image, label, out):
    assert convert({image: None, label: xml(turned(math.atan2(3, 4)), "fishing boat")}) == 0
    assert labels_in(out) == {"a": "83 31 123 61 117 69 77 39 fishing-boat 1\n"}


def test_rolabelimg_upright_boxes_and_unlabelled_images(capsys):
    assert convert({"a.png": None, "b.png": None, "a.xml": xml(UPRIGHT, size=(0, 0))}) == 0
    assert labels_in("out") == {"a": "1 2 5 2 5 4 1 4 ship 1\n"}
    assert "b.png" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (xml(turned(45)), "a.xml, object 1: the angle 45"),
        (xml(turned("")), "<angle> is missing"),
        (xml(UPRIGHT + element("rotated_bndbox", x1=1)), "rotated_bndbox"),
        (xml(turned(0), name="../x"), "object 1: the class '../x'"),
        (xml(turned(0), size=(100, 200)), "100 x 200"),
        (xml(turned(0))[:-5], "line 1"),
        (xml(UPRIGHT + rotation("30,5")), "'30,5' is not a number"),
        (xml(UPRIGHT).replace("<difficult>1", "<difficult>maybe"), "difficult is 'maybe'"),
    ],
)
def test_rolabelimg_faults(capsys, content, message):
    assert convert({"a.png": None, "a.xml": content}) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_cvat_turns_the_upright_box_clockwise_by_degrees():
    box = element("bndbox", xmin=70, ymin=40, xmax=130, ymax=60) + rotation(30.0)
    masks = dict.fromkeys(["SegmentationClass/a.png", "SegmentationObject/a.png"])
    files = {"JPEGImages/a.png": None, "Annotations/a.xml": xml(box), **masks}
    assert convert({**files, "ImageSets/Main/default.txt": "a\n", "labelmap.txt": "ship:::"}) == 0
    corners = cv2.boxPoints(((100, 50), (60, 20), 30))
    (polygon,) = read_labels("out/labelTxt/a.txt").polygons
    np.testing.assert_allclose(sorted(polygon.tolist()), sorted(corners.tolist()), atol=1e-3)


@pytest.mark.parametrize(
    "lists",
    [
        {
            "train": "a\nb.c\n",
            "val": "d e\n",
            "test": "f",
            "trainval": "a\nb.c\nd e",
            "ship_val": "a 1",
        },
        {"trainval": "a\nb.c\nd e", "val": "d e", "test": "f"},
        {"Train": "\ufeffa.png\r\n\r\nb.c \r\n", "Validation": "JPEGImages\\d e.png", "Test": "f"},
    ],
)
def test_image_sets_divide_the_data(capsys, lists):
    files = {f"ImageSets/Main/{subset}.txt": content for subset, content in lists.items()}
    for name in ("a", "b.c", "d e", "f", "unlisted"):
        files |= {f"JPEGImages/{name}.png": None, f"Annotations/{name}.xml": xml(turned(1))}
    assert convert(files) == 0
    assert subsets_in("out") == {"train": ["a", "b.c"], "val": ["d e"], "test": ["f"]}
    assert "does not list: 'unlisted.png'" in capsys.readouterr().out


def test_a_listed_image_that_is_missing(capsys):
    assert convert({"a.png": None, "a.xml": xml(UPRIGHT), "ImageSets/Main/val.txt": "a\nb"}) == 1
    assert "val.txt, line 2: there is no image 'b'" in capsys.readouterr().err


def test_folders_tell_images_of_one_name_apart(capsys):
    files = dict.fromkeys(f"img/{folder}/a.png" for folder in "xyz")
    files |= {f"ann/{folder}/a.xml": xml(UPRIGHT, folder) for folder in "xy"}
    assert convert({**files, "ann/stray.xml": xml(UPRIGHT)}) == 0
    assert {name: row.split()[8] for name, row in labels_in("out").items()} == {
        "x_a": "x",
        "y_a": "y",
    }
    assert "1 XML file(s) with no image" in capsys.readouterr().out


CORNERS = {f"{axis}{number}": number for number in range(4) for axis in "xy"}


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"a.xml": xml(element("robndbox", x1=1, y1=2))}, id="other corners"),
        pytest.param(
            {"a.xml": "<annotation><objects><object/></objects></annotation>"}, id="FAIR1M"
        ),
        pytest.param({"a.xml": xml(UPRIGHT + element("polygon", **CORNERS))}, id="a polygon"),
        pytest.param({"a.xml": xml(UPRIGHT + "<angle>30</angle>")}, id="an angle beside the box"),
        pytest.param(
            {"a.xml": xml(UPRIGHT.replace("<xmin>", "<r>1</r><xmin>"))}, id="an angle in it"
        ),
        pytest.param({"annotations.xml": "<annotations><image/></annotations>"}, id="CVAT's own"),
        pytest.param({"a.json": '{"objects": []}', "README.txt": "a"}, id="Supervisely"),
    ],
)
def test_an_unknown_dialect_is_told_what_we_read(capsys, files):
    assert convert({"a.png": None, **files}) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert FORMATS_NAMED in line and not Path("out").exists()


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (xml(UPRIGHT), "every box in the data set is upright"),
        ("<annotation/>", "the data set has no objects"),
        (xml(element("bndbox", xmin=1, ymin=2, xmax=1, ymax=4)), "1 object(s) have no area"),
    ],
)
def test_an_upright_or_empty_result_is_called_out(capsys, content, note):
    assert convert({"a.png": None, "a.xml": content}) == 0
    assert note in capsys.readouterr().out


def test_an_accent_stored_either_way_is_one_class():
    files = {"a.xml": xml(turned(1), "caf\u00e9"), "b.xml": xml(turned(1), "cafe\u0301")}
    assert convert({"a.png": None, "b.png": None, **files}) == 0
    assert {row.split()[8] for row in labels_in("out").values()} == {"caf\u00e9"}
