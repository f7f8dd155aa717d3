import errno
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.images import read_image
from tests.dota.convert.sets import (
    DOTA,
    IMAGE,
    NAMES,
    ULTRALYTICS,
    YOLO,
    convert,
    labels_in,
    subsets_in,
)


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

    monkeypatch.setattr("shutil.copyfile", fail)
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) != 0
    assert capsys.readouterr().err == line and not Path("out").exists()


def test_writing_to_a_converted_image_leaves_the_source():
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) == 0
    Path("out/train/images/a.png").write_bytes(b"edited")
    assert Path("set/images/train/a.png").read_bytes() == IMAGE


def test_a_second_conversion_into_a_busy_folder_is_refused(monkeypatch, capsys):
    copy, statuses = shutil.copyfile, []

    def copy_and_start_another(source, target):
        copy(source, target)
        statuses.append(convert({}))

    monkeypatch.setattr("shutil.copyfile", copy_and_start_another)
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) == 0
    assert statuses == [1, 1] and "another gmiou command" in capsys.readouterr().err
    assert subsets_in("out") == {"train": ["a"], "val": ["b.c"]}


def test_a_stop_between_two_subsets_leaves_neither(monkeypatch):
    rename = shutil.move

    def rename_one(path, target):
        if target.parent.name == "out" and any(Path("out").glob("[!.]*")):
            raise KeyboardInterrupt
        rename(path, target)

    monkeypatch.setattr(shutil, "move", rename_one)
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) == 130
    assert not Path("out").exists()


def test_what_a_killed_conversion_left_is_cleared():
    Path("out/.convert.partial/old").mkdir(parents=True)
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) == 0
    assert subsets_in("out") == {"train": ["a"], "val": ["b.c"]}


@pytest.mark.parametrize(
    ("source", "out"), [("set", "set/new"), ("set/d.yaml", "set/images/val/x/y")]
)
def test_the_result_never_goes_into_the_source(capsys, source, out):
    assert convert({**ULTRALYTICS, "d.yaml": NAMES}) == 0
    before = sorted(Path("set").rglob("*"))
    assert main(["convert", source, "--out", out]) == 1
    assert "lies in the source" in capsys.readouterr().err
    assert sorted(Path("set").rglob("*")) == before


def test_an_images_mask_and_place_go_with_it():
    files = {"images/x/a.png": None, "images/y/a.png": None, "labels/x/a.txt": YOLO}
    sidecars = {
        f"images/x/a{ending}": "" for ending in (".pgw", ".prj", ".png.aux.xml", ".png.msk")
    }
    assert convert({**files, **sidecars, "d.yaml": NAMES}) == 0
    copied = {path.name for path in Path("out/images").iterdir()}
    assert copied == {"y_a.png", "x_a.png", "x_a.pgw", "x_a.prj", "x_a.png.aux.xml", "x_a.png.msk"}


@pytest.mark.parametrize("whole", [True, False])
def test_a_vrt_is_saved_with_its_pixels(capsys, whole):
    pixels = np.random.default_rng(0).integers(0, 255, (100, 200), np.uint8)
    tiff = cv2.imencode(".tif", pixels)[1].tobytes()
    tiff = tiff if whole else tiff[:8] + bytes(5000) + tiff[5008:]
    vrt = (
        '<VRTDataset rasterXSize="200" rasterYSize="100"><VRTRasterBand dataType="Byte" band="1">'
        '<SimpleSource><SourceFilename relativeToVRT="1">../raw/a.tif</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    files = {"raw/a.tif": tiff, "images/a.vrt": vrt, "labels/a.txt": YOLO}
    assert convert({**files, "d.yaml": NAMES}) == (not whole)
    shutil.rmtree("set")
    if whole:
        assert (read_image("out/images/a.tif")[..., 0] == pixels).all()
    else:
        assert "a.vrt" in capsys.readouterr().err and not Path("out").exists()
