import json
import shutil

import cv2
import numpy as np
import pytest

from gmiou_mmrotate import cli
from gmiou_mmrotate.check.input_size import SIZES
from gmiou_mmrotate.dota.synthetic import draw_scene
from gmiou_mmrotate.dota.visualize import class_colour

CAR = "20 20 52 20 52 52 20 52 car 0\n"
POLE = "10 70 90 70 90 72 10 72 pole 1\n"


def add(folder, name, labels, seed, size=128):
    for part in ("images", "labelTxt"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(folder / "images" / name), draw_scene(np.random.default_rng(seed), size)[0])
    if labels is not None:
        (folder / "labelTxt" / name).with_suffix(".txt").write_text(labels)


def check(data, out, *options, config=("--config", "gmiou_retinanet_dcl")):
    options = *config, *options
    status = cli.main(["check", str(data), "--out", str(out), *map(str, options)])
    return status, json.loads((out / "report.json").read_text())


def test_counts_sizes_and_anchors(tmp_path, capsys):
    train, val = tmp_path / "train", tmp_path / "val"
    add(train, "a.png", CAR + POLE + CAR.replace("car", "Car"), 0)
    add(train, "b.png", CAR + "10 10 50 10 50 10 10 10 car 0\n", 1)
    add(train, "c.png", "", 2)
    add(train, "lonely.png", None, 3)
    (train / "labelTxt" / "orphan.txt").write_text(CAR)
    add(val, "a.png", CAR + "200 0 230 0 230 30 200 30 car 0\n", 4)
    status, report = check(tmp_path, tmp_path / "out", "--size", 256)

    split = report["splits"]["train"]
    assert status == 0 and report["classes"] == ["car", "pole"] and not report["shared_images"]
    assert (split["images"], split["empty_images"], split["objects"]) == (3, 1, 4)
    car, pole = split["per_class"].values()
    assert (car["objects"], car["difficult"], pole["objects"], pole["difficult"]) == (3, 0, 1, 1)
    assert (pole["long_side"][2], pole["short_side"][2], pole["aspect_ratio"][2]) == (160, 4, 40)
    assert (car["poorly_matched"], split["poorly_matched"], split["unmatched"]) == (0, 0.25, 0)
    assert split["degenerate"] == {"b.png": 1} and len(split["unpaired"]) == 2
    assert report["splits"]["val"]["outside"] == {"a.png": 1}
    printed = capsys.readouterr().out
    for words in ("lonely.png", "orphan.txt", "no area", "160 x 4", "no score, for 'pole'"):
        assert words in printed
    sheet = cv2.imread(str(tmp_path / "out" / "samples.jpg"))[:480]
    for class_id in (0, 1):
        assert (np.abs(sheet - np.array(class_colour(class_id))).max(2) < 30).sum() > 200


def test_the_suggested_size_is_the_least_whose_anchors_fit(tmp_path, capsys):
    # The least anchor has 32 px, so a square needs 23 for an IoU of 0.5. At 800, this one has 19.
    add(tmp_path, "a.png", "30 30 33 30 33 33 30 33 car\n", 0, size=128)
    _, report = check(tmp_path, tmp_path / "out", "--size", 800)
    assert report["splits"]["train"]["poorly_matched"] == 1
    assert "no anchor that fits" in report["warnings"][0]
    size = report["suggested_size"]
    assert f"--size {size}" in capsys.readouterr().out
    for tried, poor in ((size, 0), (SIZES[SIZES.index(size) - 1], 1)):
        _, report = check(tmp_path, tmp_path / "out", "--size", tried)
        assert report["splits"]["train"]["poorly_matched"] == poor
    assert len(list(tmp_path.glob("out/before_*/report.json"))) == 2


def test_the_recipe_is_judged_at_the_scale_that_it_will_choose(tmp_path):
    # Objects of 44 px halve the scale, after which the pole lies between two rows of anchors.
    cars = "".join(f"{x} 9 {x + 44} 9 {x + 44} 53 {x} 53 car\n" for x in range(0, 250, 50))
    add(tmp_path, "a.png", cars + "10 99 90 99 90 109 10 109 pole\n", 0, size=600)
    _, report = check(tmp_path, tmp_path / "out", config=())
    car, pole = report["splits"]["train"]["per_class"].values()
    assert report["assigner"] == "RotatedAdaptiveAssigner" and car["long_side"][2] == 22
    assert (car["poorly_matched"], pole["poorly_matched"], pole["anchors"][2]) == (0, 1, 1)
    assert report["suggested_size"] == report["input_size"] == 320


def test_images_in_both_splits_are_found_under_any_name_and_format(tmp_path):
    for seed in range(6):
        add(tmp_path / "train", f"{seed}.png", CAR, seed)
    for name, seed in (("copy.png", 1), ("resaved.jpg", 2), ("3.png", 30)):
        add(tmp_path / "valid", name, CAR, seed)
    _, report = check(tmp_path, tmp_path / "out")
    pairs = [[path.rpartition("/")[2] for path in pair] for pair in report["shared_images"]]
    assert pairs == [["copy.png", "1.png"], ["resaved.jpg", "2.png"]]


def test_tiles_of_one_scene_in_both_splits(tiny_data, tmp_path):
    status, report = check(tiny_data, tmp_path, "--config", "gmiou_retinanet_dcl_demo")
    assert status == 0 and report["input_size"] == 160 and not report["shared_images"]
    assert report["shared_scenes"] == ["scene0000", "scene0001", "scene0002"]


def test_every_fault_that_would_stop_training_is_named(tmp_path, capsys):
    train, other = tmp_path / "data", tmp_path / "other"
    add(train, "good.png", CAR, 0)
    add(train, "huge.png", CAR, 1, size=300)
    add(train, "short.png", CAR + "1 2 3\n", 2)
    add(train, "corrupt.png", CAR, 3)
    (train / "images" / "corrupt.png").write_text("nothing")
    add(other, "new.png", POLE, 4)
    status, report = check(train, tmp_path / "out", "--size", 128, "--val-data", other)
    assert status == 1 and len(report["faults"]) == 4
    errors = capsys.readouterr().err
    for words in ("huge.png is 300 px", "short.txt, line 2", "corrupt.png", "unknown class 'pole'"):
        assert words in errors


@pytest.mark.parametrize("labelled", [True, False])
def test_a_folder_with_no_objects(tmp_path, labelled):
    add(tmp_path, "a.png", "", 0)
    if not labelled:
        shutil.rmtree(tmp_path / "labelTxt")
    status, report = check(tmp_path, tmp_path / "out")
    assert status == 1 and "no labelled object" in report["faults"][0]


def test_ssdd(real_data, tmp_path):
    options = "--config", "gmiou_retinanet_dcl_ssdd", "--val-data", real_data / "ssdd" / "test"
    status, report = check(real_data / "ssdd", tmp_path, *options)
    counts = [(split["images"], split["objects"]) for split in report["splits"].values()]
    assert status == 0 and counts == [(928, 2041), (232, 546)]
    assert report["shared_images"]
    for first, second in report["shared_images"]:
        assert (cv2.imread(first) == cv2.imread(second)).all()
