import math
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
import yaml
from shapely import affinity

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.dota.labels import read_labels
from tests.dota.convert.sets import (
    DOTA,
    YOLO,
    convert,
)


def test_dota_to_yolo(capsys):
    files = {f"{subset}/images/a.png": None for subset in ("train", "valid", "Test")}
    overhanging = "-20 10 100 10 100 30 -1 30 Plane 1\n"
    assert (
        convert({**files, "train/labelTxt/a.txt": DOTA, "valid/labelTxt/a.txt": overhanging}) == 0
    )
    assert yaml.safe_load(Path("out/data.yaml").read_text()) == {
        **{subset: f"images/{subset}" for subset in ("train", "val", "test")},
        "names": {0: "plane", 1: "small-vehicle"},
    }
    assert Path("out/labels/train/a.txt").read_text() == YOLO.replace(".", "0.")
    assert Path("out/labels/val/a.txt").read_text() == "0 0 0.1 0.5 0.1 0.5 0.3 0 0.3\n"
    assert Path("out/images/test/a.png").exists()
    report = capsys.readouterr().out
    assert "1 object(s) are cut" in report and "1 difficult" in report


def test_real_labels_survive_a_round_trip(real_data):
    assert main(["convert", str(real_data / "dota"), "--out", "yolo"]) == 0
    assert main(["convert", "yolo", "--out", "back"]) == 0
    back = open_folder("back").labels
    assert len(back) == 6
    for name, path in back.items():
        ours, original = read_labels(path), read_labels(real_data / f"dota/labelTxt/{name}.txt")
        assert ours.names == original.names
        np.testing.assert_allclose(ours.polygons, original.polygons, atol=1e-3)


FRAME = shapely.box(0, 0, 1000, 500)


def rotated(cx, cy, w, h, degrees):
    return affinity.rotate(shapely.box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2), degrees)


def as_trained(boxes):
    """The smallest rectangle around each row that is written, for an image of FRAME's size."""
    rows = (" ".join(map(str, np.ravel(box.exterior.coords[:4]))) + " ship\n" for box in boxes)
    image = cv2.imencode(".png", np.zeros((500, 1000), np.uint8))[1].tobytes()
    assert convert({"images/a.png": image, "labelTxt/a.txt": "".join(rows)}) == 0
    corners = np.loadtxt("out/labels/a.txt", ndmin=2)[:, 1:].reshape(-1, 4, 2)
    assert (np.abs(corners - 0.5) <= 0.51).all()
    return shapely.oriented_envelope(shapely.polygons(corners * (1000, 500)))


def test_a_box_over_the_edge_keeps_its_angle(capsys):
    box = rotated(940, 250, 300, 24, 45)
    (result,) = as_trained([box, rotated(1200, 250, 100, 20, 10)])
    run, rise = np.diff(result.exterior.coords[:2], axis=0)[0]
    assert math.degrees(math.atan2(rise, run)) % 90 == pytest.approx(45, abs=0.01)
    assert result.buffer(0.01).contains(box & FRAME) and box.buffer(0.01).contains(result)
    assert "1 object(s) lie outside" in capsys.readouterr().out


def test_any_box_over_the_edge_covers_its_visible_part():
    ranges = (0, 0, 100, 10, 0), (1000, 500, 700, 90, 180)
    boxes = [rotated(*row) for row in np.random.default_rng(0).uniform(*ranges, (300, 5))]
    results, visible = as_trained(boxes), shapely.intersection(boxes, FRAME)
    covered = shapely.area(shapely.intersection(results, visible)) / shapely.area(visible)
    within = shapely.area(shapely.intersection(results, boxes)) / shapely.area(results)
    assert covered.min() > 0.95 and within.min() > 0.95


def test_two_folders_of_one_subset_are_both_listed():
    files = {}
    for folder in ("train1", "train2", "val"):
        files |= {f"{folder}/images/a.png": None, f"{folder}/labelTxt/a.txt": DOTA}
    assert convert(files) == 0
    config = yaml.safe_load(Path("out/data.yaml").read_text())
    assert (config["train"], config["val"]) == (["images/train", "images/train2"], "images/val")
