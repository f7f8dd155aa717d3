"""A second `gmiou predict` into one folder."""

import json
import shutil
from pathlib import Path

import cv2
import pytest

from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.files import claim
from tests import stored
from tests.dota.raster_files import write_tiff
from tests.jobs import gmiou
from tests.stored import bounds_of, save_tiny, with_rectangles

OUT = Path("out")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored.use_white_rectangle_finder(monkeypatch)
    save_tiny(tmp_path)


def predict(*arguments):
    return gmiou("predict", "model.pth", *arguments, "--out", OUT)


def image(name, left):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(name, with_rectangles(90, 60, [[left, 10, left + 20, 20]]))
    return name


def lefts(folder=OUT):
    """Where each image's object starts, on which the text, the JSON and the pictures agree."""
    text, found = read_detections(folder), {}
    for path in folder.glob("json/*"):
        record = json.loads(path.read_text())
        rows = text.select(text.image_ids == text.images.index(path.stem))
        (box,) = bounds_of(rows.polygons)
        assert [box] == bounds_of([row["polygon"] for row in record["detections"]])
        assert set(record["classes"]) == set(text.classes)
        found[path.stem] = box[0]
    assert set(text.images) == found.keys() >= {path.stem for path in folder.glob("pictures/*")}
    return found


def shelves():
    return sorted(OUT.glob("before_*"))


def test_other_images_are_added_and_a_repeat_changes_nothing(capsys):
    assert predict(image("a.png", 10)) == predict(image("b.png", 20)) == predict("a.png") == 0
    assert lefts() == {"a": 10, "b": 20} and not shelves()
    assert "also has 1 image(s) from earlier runs" in capsys.readouterr().out
    assert not list(OUT.glob(".*"))


def test_another_image_of_the_same_name_gets_its_own(monkeypatch, tmp_path):
    for day, left in (("mon", 10), ("tue", 20), ("mon", 10), ("tue", 20)):
        image(str(tmp_path / day / "a.png"), left)
        monkeypatch.chdir(tmp_path / day)
        assert gmiou("predict", "../model.pth", "a.png", "--out", "../out") == 0
    assert lefts(tmp_path / OUT) == {"a": 10, "a_2": 20}


def test_a_changed_image_leaves_no_stale_file():
    def save(left, **place):
        write_tiff(Path("a.tif"), cv2.imread(image("a.png", left)).transpose(2, 0, 1), **place)

    Path("a.tfw").write_text("0.001\n0\n0\n-0.001\n15\n50\n")
    save(10, crs="EPSG:4326")
    assert predict("a.tif", image("b.png", 20)) == 0
    save(30)
    assert predict("a.tif", "--no-pictures") == 0
    assert lefts() == {"a": 30, "b": 20}
    assert [path.name for path in OUT.glob("[!b]*/a.*")] == ["a.json"]
    assert {path.name for path in OUT.glob("before_*/*/*")} == {"a.json", "a.jpg", "a.geojson"}


@pytest.mark.parametrize("change", ["classes", "model", "option", "text"])
def test_the_results_of_another_kind_of_run_move_aside_whole(tmp_path, capsys, change):
    assert predict(image("a.png", 10), image("b.png", 20)) == 0
    if change == "text":
        with (OUT / "Task1_barge.txt").open("a") as file:
            file.write("a 1 0 0 9 0 9 9 0 9\n")
    before = {path.relative_to(OUT): path.read_bytes() for path in OUT.rglob("*.*")}
    described = {"classes": {"classes": ["x", "y", "z"]}, "model": {"tile_size": 128}}
    save_tiny(tmp_path, **described.get(change, {}))
    assert predict("b.png", *["--min-score", 0.2] * (change == "option")) == 0
    (shelf,) = shelves()
    assert {path.relative_to(shelf): path.read_bytes() for path in shelf.rglob("*.*")} == before
    assert lefts() == {"b": 20} and str(shelf) in capsys.readouterr().out


def test_images_that_the_text_files_lost_come_back_from_their_json():
    assert predict(image("a.png", 10)) == 0
    for path in OUT.glob("Task1_*"):
        path.write_text("")
    assert predict(image("b.png", 20)) == 0
    assert lefts() == {"a": 10, "b": 20}


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"format": 1, "image": "a"}', "[" * 10**5])
def test_files_that_are_not_ours_are_kept(content):
    (OUT / "json").mkdir(parents=True)
    for name in "ab":
        (OUT / "json" / f"{name}.json").write_text(content)
    assert predict(image("a.png", 10)) == 0
    assert (OUT / "json/b.json").read_text() == (shelves()[0] / "json/a.json").read_text()


def test_a_run_that_does_nothing_moves_nothing(capsys):
    assert predict(image("a.png", 10)) == 0
    Path("b.png").write_text("not an image")
    assert predict("b.png", "--gap", 8) == 1
    with claim(OUT):
        assert predict("a.png", "--gap", 8) == 1
    assert predict(OUT / "pictures" / "a.jpg", "--gap", 8) == 1
    assert gmiou("merge", shutil.copytree(OUT, "copy"), "--out", OUT) == 1
    errors = capsys.readouterr().err
    assert "another gmiou command" in errors and "both read and written" in errors
    assert lefts() == {"a": 10} and not shelves()


@pytest.mark.parametrize("seconds", [0, 600])
def test_a_stopped_run_keeps_what_is_done(monkeypatch, seconds):
    assert predict(image("old.png", 50)) == 0
    names, seen = [image(f"{left}.png", left) for left in range(1, 9)], []

    def find_and_stop(*arguments):
        seen.append(lefts())  # which is what a kill would leave
        if len(seen) == 7:
            raise KeyboardInterrupt
        return stored.find_white_rectangles(*arguments)

    monkeypatch.setattr("gmiou_mmrotate.fast.model.FastModel.test_step", find_and_stop)
    monkeypatch.setattr("gmiou_mmrotate.inference.folder._SAVE_SECONDS", seconds)
    assert predict(*names, "--batch-size", 1) == 130
    assert lefts().keys() >= {"old", *"12345"}
    assert ("1" in seen[-1]) == (seconds == 0)
