import errno
from dataclasses import replace

import numpy as np
import pytest

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.dota import detections as module
from gmiou_mmrotate.dota.detections import Detections, read_detections, write_detections
from tests.dota.examples import box, detect, rows_of

BOX = box(10, 10, 50, 30)
CORNERS = "10 10 50 10 50 30 10 30"
CLEAN = f"P1 0.9 {CORNERS}\n0002 0.25 {CORNERS}\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", " \n\t\n "),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("0.25", "2.5E-1").rstrip(),
        CLEAN.replace("50 30 10 30", "10 30 50 30"),
    ],
)
def test_everyday_files_read_as_the_clean_one(tmp_path, content):
    (tmp_path / "task1_Ship.TXT").write_bytes(content.encode())
    (tmp_path / "Task1_plane.txt").write_text("\n")
    detections = read_detections(tmp_path)
    assert (detections.classes, detections.class_ids.tolist()) == (["plane", "ship"], [1, 1])
    assert rows_of(detections) == [("P1", 0.9, BOX), ("0002", 0.25, BOX)]


@pytest.mark.parametrize("before", ["", CLEAN])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("P1", "found 1 field"),
        (f"0003 {CORNERS}", "found 9 field"),
        ("P1 0.9 10 10 50 30", "found 6 field"),
        (f"P1 0.9 {CORNERS} 4", "found 11 field"),
        (f"P1 nan {CORNERS}", "'nan' is not a finite"),
        (f"P1 0,9 {CORNERS}", "decimal point"),
    ],
)
def test_a_bad_row_is_named(tmp_path, before, row, cause):
    (tmp_path / "Task1_ship.txt").write_text(f"{before}\n{row}\n")
    with pytest.raises(GmiouError, match=rf"ship\.txt, line {4 if before else 2}: .*{cause}"):
        read_detections(tmp_path)


def test_a_folder_without_class_files_is_an_error(tmp_path):
    with pytest.raises(GmiouError, match="no Task1_"):
        read_detections(tmp_path)


def test_too_many_lines_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_DETECTION_LINES", 1)
    (tmp_path / "Task1_ship.txt").write_text(CLEAN)
    with pytest.raises(GmiouError, match="limit of 1 lines"):
        read_detections(tmp_path)


@pytest.mark.parametrize(
    "image", ["P1", "my  scene 12", "港口.v2", "a#b", "at 9.41\u202fAM", "../x"]
)
def test_names_and_scores_survive_writing(tmp_path, image):
    rows = [(image, 0.9, box(0.5, -1, 30000.125, 8)), ("b", float(np.nextafter(0.9, 1)), BOX)]
    write_detections(detect(*rows), tmp_path / "out")
    assert rows_of(read_detections(tmp_path / "out")) == rows
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "Task1_ship.txt"]


@pytest.mark.parametrize(
    ("image", "name"),
    [
        *[("a", name) for name in ("../x", "/../../x", "..\\x", "", "x\0", "x" * 300, "SHIP")],
        *[(image, "plane") for image in ("", " a", "a\nb", "\udcff")],
    ],
)
def test_an_unsafe_name_writes_nothing(tmp_path, image, name):
    with pytest.raises(GmiouError):
        write_detections(detect(("a", 1, BOX), (image, 1, BOX, name)), tmp_path / "a" / "b")
    assert not contents(tmp_path)


def test_rewriting_leaves_no_stale_class_and_keeps_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_detections(detect(("a", 1, BOX, "plane"), ("a", 1, BOX)), tmp_path)
    write_detections(detect(("b", 0.5, BOX)), tmp_path)
    assert rows_of(read_detections(tmp_path)) == [("b", 0.5, BOX)]
    assert sorted(contents(tmp_path)) == ["Task1_ship.txt", "notes.txt"]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_keeps_the_old_set(tmp_path, monkeypatch, fault):
    write_detections(detect(("a", 1, BOX, "plane"), ("a", 1, BOX, "bridge")), tmp_path)
    before = contents(tmp_path)

    def fail_in_the_second_class(detections, rows):
        yield b"b 0.5 10"
        if rows[0] == 1:
            raise fault

    monkeypatch.setattr(module, "_format_rows", fail_in_the_second_class)
    with pytest.raises(type(fault)):
        write_detections(detect(("b", 1, BOX, "plane"), ("b", 1, BOX)), tmp_path)
    assert contents(tmp_path) == before


def test_concatenate_joins_by_name():
    first = Detections(["a", "b"], ["plane", "ship"], [1], [1], [0.5], [BOX])
    second = Detections(["c", "b"], ["ship"], [0, 1], [0, 0], [0.4, 0.3], [BOX, BOX])
    joined = Detections.concatenate([first, Detections.empty(), second])
    assert [row[:2] for row in rows_of(joined)] == [("b", 0.5), ("c", 0.4), ("b", 0.3)]
    assert (joined.classes, joined.class_ids.tolist()) == (["plane", "ship"], [1, 1, 1])


def test_inconsistent_or_diverged_detections_are_refused():
    with pytest.raises(GmiouError, match="'b' is not finite"):
        detect(("b", 0.5, box(0, 0, np.nan, 1)))
    with pytest.raises(ValueError, match="outside"):
        replace(detect(("a", 1, BOX)), class_ids=[1])
    with pytest.raises(ValueError, match="length"):
        replace(detect(("a", 1, BOX)), scores=[1, 2])


@pytest.mark.parametrize("header", ["# epoch 12", "imgname score x1 y1 x2 y2 x3 y3 x4 y4"])
def test_a_header_line_is_skipped(tmp_path, header):
    (tmp_path / "Task1_ship.txt").write_text(f"{header}\n#1 0.5 0 0 9 0 9 9 0 9\n")
    (tmp_path / "Task1_van.txt").write_text(header)
    found = read_detections(tmp_path)
    assert (found.images, found.scores.tolist()) == (["#1"], [0.5])
