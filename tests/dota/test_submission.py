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


@pytest.mark.parametrize(("image", "name"), [("my scene", "ship"), ("P1", "../x")])
def test_what_the_server_cannot_read_is_refused(tmp_path, image, name):
    with pytest.raises(GmiouError):
        submit(tmp_path, (image, 1, BOX, name))
    assert not list(tmp_path.iterdir())
