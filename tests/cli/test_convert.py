import errno
import math
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.dota.labels import read_labels

IMAGE = cv2.imencode(".png", np.zeros((100, 200, 3), np.uint8))[1].tobytes()
YOLO = "1 .1 .1 .5 .1 .5 .3 .1 .3\n"
DOTA = "20 10 100 10 100 30 20 30 small-vehicle 0\n"
NAMES = "names:\n  0: no\n  1: small vehicle\n"


@pytest.fixture(autouse=True)
def _work_in_an_awkward_folder(tmp_path, monkeypatch):
    (tmp_path / "images" / "é [1]").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "images" / "é [1]")


def convert(files, *flags, source="set"):
    """Lay out `files`, where None is an image, and convert them into `out`."""
    for name, content in files.items():
        (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(IMAGE if content is None else content.encode())
    return main(["convert", str(Path(source).resolve()), "--out", "out", *flags])


def labels_in(folder):
    return {name: path.read_text() for name, path in open_folder(folder).labels.items()}


def xml(box, name="ship", size=(200, 100)):
    return (
        "<annotation><filename>../../x</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>{name}</name><difficult>1</difficult>{box}</object></annotation>"
    )


def element(tag, **values):
    return f"<{tag}>{''.join(f'<{key}>{value}</{key}>' for key, value in values.items())}</{tag}>"


def turned(angle):
    return element("robndbox", cx=100, cy=50, w=50, h=10, angle=angle)


UPRIGHT = element("bndbox", xmin=1, ymin=2, xmax=5, ymax=4)
ULTRALYTICS = {
    "images/train/a.png": None,
    "labels/train/a.txt": YOLO,
    "images/val/b.c.JPEG": None,
    "labels/val/b.c.txt": YOLO,
}
ROBOFLOW = {
    "train/images/a.png": None,
    "train/labels/a.txt": YOLO,
    "valid/images/b.c.png": None,
    "valid/labels/b.c.txt": YOLO,
}


@pytest.mark.parametrize(
    "files",
    [
        {**ULTRALYTICS, "d.yaml": f"path: /gone\ntrain: images/train\nval: images/val\n{NAMES}"},
        {**ULTRALYTICS, "d.yml": "\ufeffnames: [no, small vehicle]\r\n"},
        {**ULTRALYTICS, "labels/train/classes.txt": "no\r\nsmall vehicle\r\n\r\n"},
        {**ROBOFLOW, "d.yaml": f"train: ../train/images\nval: ../valid/images\ntest: x\n{NAMES}"},
        {**ROBOFLOW, "classes.txt": "no\nsmall vehicle"},
        {
            **{
                name.replace("/train", "").replace("/val", ""): v for name, v in ULTRALYTICS.items()
            },
            "d.yaml": f"train: one.txt\nval: [two.txt]\n{NAMES}",
            "one.txt": "./images/a.png\n",
            "two.txt": "./images/b.c.JPEG\n",
        },
    ],
)
def test_yolo_layouts(files):
    assert convert(files) == 0
    assert (labels_in("out/train"), labels_in("out/val")) == ({"a": DOTA}, {"b.c": DOTA})
    assert open_folder("out/train").images["a"].read_bytes() == IMAGE
    assert sorted(path.name for path in Path("out").iterdir()) == ["train", "val"]


def test_a_yaml_as_the_source():
    assert convert({**ULTRALYTICS, "a.yaml": NAMES, "b.yaml": NAMES}, source="set/a.yaml") == 0
    assert labels_in("out/train") == {"a": DOTA}


def test_labels_beside_their_images_saved_on_windows():
    row = "\ufeff\r\n" + YOLO.replace(" ", "\t").replace("\n", " \r\n")
    assert convert({"a.png": None, "a.TXT": row}, "--classes", "x", "small vehicle") == 0
    assert labels_in("out") == {"a": DOTA}


def test_backgrounds_strays_and_repeated_names(capsys):
    files = {"images/x/a.png": None, "images/y/a.png": None, "d.yaml": NAMES}
    assert convert({**files, "labels/x/a.txt": YOLO, "labels/x/stray.txt": YOLO}) == 0
    assert labels_in("out") == {"x_a": DOTA, "y_a": ""}
    report = capsys.readouterr().out
    assert "stray.txt" in report and "1 image(s) have no label file" in report


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/a.txt": "\n2" + YOLO[1:]}, "a.txt, line 2: class 2 has no name"),
        ({"labels/a.txt": "0 .5 .5 .1 .1"}, "upright box"),
        ({"labels/a.txt": "0 20 10 100 10 100 30 20 30"}, "not pixels"),
        ({"labels/a.txt": YOLO.replace(".3", "nan")}, "not a finite number"),
        ({"images/a.png": "text"}, "a.png: truncated"),
        ({"d.yaml": "nc: 2"}, "no class names"),
        ({"d.yaml": "names: {0: a, 2: b}"}, "no gap"),
        ({"d.yaml": "names: [a"}, "d.yaml: while parsing"),
        ({"d.yaml": "names: [a, ../x]"}, "cannot be part of a file name"),
        ({"d.yaml": "names: [a b, A-b]"}, "both be 'a-b'"),
        ({"d.yaml": f"train: gone\n{NAMES}"}, "cannot find gone"),
        ({"a.xml": xml(UPRIGHT)}, "choose with --from"),
    ],
)
def test_yolo_faults_are_one_line_and_write_nothing(capsys, files, message):
    assert convert({"images/a.png": None, "labels/a.txt": YOLO, "d.yaml": NAMES, **files}) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("out").exists()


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
    ],
)
def test_rolabelimg_faults(capsys, content, message):
    assert convert({"a.png": None, "a.xml": content}) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_dota_to_yolo(capsys):
    files = {f"{subset}/images/a.png": None for subset in ("train", "val", "test")}
    overhanging = "-20 10 100 10 100 30 -1 30 Plane 1\n"
    assert convert({**files, "train/labelTxt/a.txt": DOTA, "val/labelTxt/a.txt": overhanging}) == 0
    assert yaml.safe_load(Path("out/data.yaml").read_text()) == {
        **{subset: f"images/{subset}" for subset in ("train", "val", "test")},
        "names": {0: "plane", 1: "small-vehicle"},
    }
    assert Path("out/labels/train/a.txt").read_text() == YOLO.replace(".", "0.")
    assert Path("out/labels/val/a.txt").read_text() == "0 0 0.1 0.5 0.1 0.5 0.3 -0.005 0.3\n"
    assert Path("out/images/test/a.png").exists()
    report = capsys.readouterr().out
    assert "1 object(s) had corners outside" in report and "1 difficult" in report


def test_real_labels_survive_a_round_trip(real_data):
    assert main(["convert", str(real_data / "dota"), "--out", "yolo"]) == 0
    assert main(["convert", "yolo", "--out", "back"]) == 0
    back = open_folder("back").labels
    assert len(back) == 6
    for name, path in back.items():
        ours, original = read_labels(path), read_labels(real_data / f"dota/labelTxt/{name}.txt")
        assert ours.names == original.names
        np.testing.assert_allclose(ours.polygons, original.polygons, atol=1e-3)


def test_an_output_folder_in_use_is_left_alone(capsys):
    Path("out").mkdir()
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) == 0
    assert convert({"labels/train/a.txt": ""}) == 1
    assert "not empty" in capsys.readouterr().err and labels_in("out/train") == {"a": DOTA}


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        (OSError(errno.ENOSPC, "No space left"), "gmiou: out: No space left\n"),
        (KeyboardInterrupt(), "gmiou: interrupted\n"),
    ],
)
def test_a_stopped_conversion_leaves_nothing(monkeypatch, capsys, fault, line):
    def fail(*_):
        raise fault

    monkeypatch.setattr(os, "link", fail)
    monkeypatch.setattr("shutil.copyfile", fail)
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) != 0
    assert capsys.readouterr().err == line and not Path("out").exists()
