from zipfile import ZipFile

import pytest

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.dota.labels import DOTA_CLASSES
from gmiou_mmrotate.dota.submission import write_submission
from tests.dota.examples import box, detect

BOX = box(0, 0, 40, 10)


def submit(tmp_path, *rows):
    write_submission(detect(*rows), tmp_path / "task1.zip")
    with ZipFile(tmp_path / "task1.zip") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_every_class_is_at_the_root_with_scene_names_and_full_scores(tmp_path):
    files = submit(tmp_path, ("P1__1024__100___0", 0.90001, BOX), ("P2", 0.90002, BOX))
    assert list(files) == [f"Task1_{name}.txt" for name in DOTA_CLASSES]
    assert files.pop("Task1_ship.txt") == (
        "P1 0.90001 100 0 140 0 140 10 100 10\nP2 0.90002 0 0 40 0 40 10 0 10\n"
    )
    assert not any(files.values())


@pytest.mark.parametrize(("name", "count"), [("container-crane", 16), ("helipad", 18), ("van", 1)])
def test_the_classes_choose_the_version(tmp_path, name, count):
    assert len(submit(tmp_path, ("P1", 1, BOX, name))) == count


@pytest.mark.parametrize("name", ["small_vehicle", "Small-Vehicle", "small vehicle"])
@pytest.mark.parametrize("image", ["P1.png", "P1__1024__0___0.png", "P1.tif__1__0___0"])
def test_names_are_written_as_the_server_has_them(tmp_path, image, name):
    files = submit(tmp_path, (image, 1, BOX, name))
    assert len(files) == 15 and files["Task1_small-vehicle.txt"].startswith("P1 1.0 0 0 40")


def test_another_data_sets_classes_keep_their_spelling(tmp_path):
    files = submit(tmp_path, ("a", 1, BOX, "storage_tank"), ("a", 1, BOX, "airplane"))
    assert list(files) == ["Task1_storage_tank.txt", "Task1_airplane.txt"]


@pytest.mark.parametrize(
    ("name", "message"), [("harbour", "rename it to 'harbor'"), ("tennis_court", "both name")]
)
def test_a_misspelt_or_doubled_class_is_refused(tmp_path, name, message):
    with pytest.raises(GmiouError, match=message):
        submit(tmp_path, ("P1", 1, BOX, "tennis-court"), ("P1", 1, BOX, name))


@pytest.mark.parametrize(
    ("image", "name"), [("my scene", "ship"), ("images/P1", "ship"), ("P1", "../x")]
)
def test_what_the_server_cannot_read_is_refused(tmp_path, image, name):
    with pytest.raises(GmiouError):
        submit(tmp_path, (image, 1, BOX, name))
    assert not list(tmp_path.iterdir())
