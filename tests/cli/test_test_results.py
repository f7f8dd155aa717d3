"""What `gmiou test` scores and writes, with a network that finds every white rectangle."""

import json
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.visualize import class_colour
from gmiou_mmrotate.files import claim
from tests.dota.raster_files import write_tiff
from tests.jobs import gmiou
from tests.stored import bounds_of, save_tiny, use_white_rectangle_finder, with_rectangles
from tests.tiny import tiny_config

BOX = [10, 12, 34, 22]
SEEN, UNSEEN = "10 12 34 12 34 22 10 22 truck 0\n", "50 40 80 40 80 50 50 50 barge 0\n"
OUT = Path("out")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_white_rectangle_finder(monkeypatch)
    save_tiny(tmp_path)
    tiny_config().dump("tiny.py")
    for name in ("images", "labelTxt"):
        Path("data", name).mkdir(parents=True)


def add_scene(name, labels=SEEN):
    cv2.imwrite(f"data/images/{name}.png", with_rectangles(90, 60, [BOX]))
    if labels:
        Path(f"data/labelTxt/{name}.txt").write_text(labels)


def split():
    folders = "--images", "data/images", "--labels", "data/labelTxt"
    return gmiou("split", *folders, "--out", "tiles", "--size", 96, "--gap", 32)


def run_test(*flags, data="data"):
    return gmiou("test", "tiny.py", "model.pth", "--data", data, "--out", OUT, *flags)


def scores(*eval_flags, labels="data/labelTxt"):
    """The test's, which are also those of `gmiou eval`."""
    assert gmiou("eval", OUT / "scenes", "--labels", labels, "--json", "e.json", *eval_flags) == 0
    tested, scored = (json.loads(p.read_text()) for p in (OUT / "metrics.json", Path("e.json")))
    assert (tested["per_class"], tested["protocol"]) == (scored["per_class"], scored["protocol"])
    return tested


def test_a_labelled_scene_with_no_image_counts_as_missed():
    add_scene("a")
    Path("data/labelTxt/gone.txt").write_text(SEEN)
    assert run_test() == 0
    assert (scores()["AP50"], scores()["absent_scenes"]) == (pytest.approx(6 / 11), ["gone"])


def test_scenes_that_failed_to_split_are_counted_and_named():
    for name, labels in dict(a=SEEN, corrupt=SEEN, mislabelled="1 2 3 truck").items():
        add_scene(name, labels)
    Path("data/images/corrupt.png").write_text("not an image")
    assert split() == 1 and run_test(data="tiles") == 0
    Path("data/labelTxt/mislabelled.txt").unlink()
    result = scores()
    assert (result["AP50"], result["absent_scenes"]) == (pytest.approx(6 / 11), ["corrupt"])
    assert "'mislabelled'" in result["notes"][-1]


def test_difficult_objects_count_on_request():
    add_scene("a", SEEN + UNSEEN.replace("barge 0", "truck 1"))
    assert run_test() == 0 and scores()["AP50"] == 1
    assert run_test("--count-difficult") == 0
    assert scores("--count-difficult")["AP50"] == pytest.approx(6 / 11)


def test_validation_counts_difficult_objects_on_request_also_after_resuming():
    add_scene("a", SEEN + UNSEEN.replace("barge 0", "truck 1") + UNSEEN.replace("barge", "boat"))
    train = "train", "tiny.py", "--work-dir", "run", "--cfg-options", "val_evaluator.out_dir=out"
    flags = "--data", "data", "--val-data", "data", "--count-difficult"
    assert gmiou(*train, "train_cfg.max_epochs=1", *flags) == 0
    assert scores("--count-difficult")["per_class"]["truck"]["objects"] == 2
    shutil.rmtree(OUT)
    assert gmiou(*train, "train_cfg.max_epochs=2", "--resume") == 0
    assert scores("--count-difficult")["per_class"]["truck"]["objects"] == 2


@pytest.mark.parametrize("labels", [SEEN, None], ids=["labelled", "unlabelled"])
def test_a_scene_with_a_tiles_name_is_left_alone(labels):
    names = ["cam__2024__05___1", "cam__2024__10___1"]
    for name in names:
        add_scene(name, labels)
    assert gmiou("predict", "model.pth", "data", "--out", "predicted") == 0
    for _ in names:  # The second time, every name looks like a tile's.
        assert run_test() == 0
        if not labels:
            with zipfile.ZipFile(OUT / "submission.zip") as archive:
                archive.extractall("unzipped")
        for folder in (OUT / "scenes", *["unzipped"] * (not labels)):
            found = read_detections(folder)
            assert found.images[-1] == names[1] and bounds_of(found.polygons)[-1] == BOX
        Path(f"data/images/{names[0]}.png").unlink(missing_ok=True)
    found = read_detections("predicted")
    assert found.images == names and bounds_of(found.polygons) == [BOX, BOX]


@pytest.mark.parametrize("data", ["data", "tiles"])
def test_nothing_is_detected_where_there_is_no_data(data):
    pixels = with_rectangles(90, 60, [BOX, (60, 0, 90, 60)]).transpose(2, 0, 1).copy()
    pixels[2, :, :60] = np.minimum(pixels[2, :, :60], 254)
    write_tiff(Path("data/images/a.tif"), pixels, nodata=255)
    Path("data/labelTxt/a.txt").write_text(SEEN)
    assert split() == run_test(data=data) == 0
    assert bounds_of(read_detections(OUT / "scenes").polygons) == [BOX]
    tile = cv2.imread("tiles/images/a__96__0___0.png")
    assert (tile[:60, :90] == pixels.transpose(1, 2, 0)[..., ::-1]).all()


def test_pictures_show_labels_and_detections_in_the_folder_named(monkeypatch, capsys):
    add_scene("a", UNSEEN)
    opened = []
    monkeypatch.setattr("mmengine.visualization.Visualizer.show", lambda *a: opened.append(a[1]))
    assert run_test("--show-dir", "shown") == run_test("--show-dir", "shown", "--show") == 0
    picture = cv2.imread("shown/a.png")

    def marked(class_id, x, y):
        patch = picture[y - 1 : y + 1, x] - 40.0
        return np.corrcoef(patch.sum(0), class_colour(class_id))[0, 1] > 0.9

    assert marked(2, 65, 40) and marked(1, 90 + 22, 12)
    assert not np.ptp(picture[:30, :90], axis=2).any()
    assert not np.ptp(picture[30:60, 90:], axis=2).any()
    assert (opened[0][..., ::-1] == picture).all() and list(Path("shown").glob("before_*/a.png"))

    before = Path("data/images/a.png").read_bytes()
    assert run_test("--show-dir", "data/images") == 1
    assert "both read and written" in capsys.readouterr().err
    assert [path.read_bytes() for path in Path("data/images").iterdir()] == [before]


@pytest.mark.parametrize("data", ["data", "tiles"])
def test_the_mistakes_are_drawn_as_eval_draws_them(data):
    add_scene("a", SEEN + UNSEEN)
    add_scene("right")
    assert split() == run_test(data=data) == 0
    scores("--images", f"{data}/images", "--mistakes", "drawn")
    (picture,) = (OUT / "mistakes").iterdir()
    assert picture.read_bytes() == Path("drawn/worst_01_a.jpg").read_bytes()
    assert run_test("--cfg-options", "test_evaluator.worst_scenes=0", data=data) == 0
    assert not (OUT / "mistakes").exists() and list(OUT.glob("before_*/mistakes/*.jpg"))


def test_a_second_test_keeps_the_first_and_mixes_nothing_in(capsys):
    add_scene("a")
    assert run_test() == run_test() == 0 and not list(OUT.glob("before_*"))
    first = {path.relative_to(OUT): path.read_bytes() for path in OUT.rglob("*.*")}
    with claim(OUT):
        assert run_test() == 1 and "another gmiou command" in capsys.readouterr().err
    shutil.rmtree("data/labelTxt")
    assert run_test() == 0
    (shelf,) = OUT.glob("before_*")
    assert {path.relative_to(shelf): path.read_bytes() for path in shelf.rglob("*.*")} == first
    assert {path.name for path in OUT.iterdir()} == {
        shelf.name,
        "tiles",
        "scenes",
        "submission.zip",
    }


def test_the_dump_spares_the_checkpoint(capsys):
    add_scene("a")
    shutil.copy("model.pth", "model.pkl")
    assert gmiou("test", "tiny.py", "model.pkl", "--data", "data", "--out", "./model.pkl") == 1
    assert "both read and written" in capsys.readouterr().err
