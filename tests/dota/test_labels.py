import numpy as np
import pytest

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.dota import labels as module
from gmiou_mmrotate.dota.geometry.polygons import areas
from gmiou_mmrotate.dota.labels import (
    DOTA_CLASSES,
    classes_of,
    format_labels,
    read_label_folder,
    read_labels,
)
from tests.dota.examples import box, label

CORNERS = "10 10 50 10 50 30 10 30"
CLEAN = f"{CORNERS} plane 0\n-5.5 0 20 0 20 8.25 -5.5 8.25 ship 1\n"


@pytest.fixture
def read(tmp_path):
    def read(content, classes=None):
        path = tmp_path / "a.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labels(path, classes)

    return read


@pytest.mark.parametrize("classes", [None, DOTA_CLASSES])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "imagesource:GoogleEarth\ngsd:0.146\n" + CLEAN,
        "acquisition dates: 2019 01 02\ngsd:null\n# checked\n" + CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n \n\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "  \n "),
        CLEAN.replace("plane 0", "plane"),
        CLEAN.replace("plane 0", "Plane 0.0"),
        CLEAN.replace("50", "5.0e+01"),
        CLEAN.rstrip(),
    ],
)
def test_everyday_files_read_as_the_clean_one(read, content, classes):
    labels = read(content, classes)
    np.testing.assert_array_equal(labels.polygons, [box(10, 10, 50, 30), box(-5.5, 0, 20, 8.25)])
    assert (labels.names, labels.difficulty.tolist()) == (["plane", "ship"], [0, 1])


@pytest.mark.parametrize("corners", ["10 10 10 30 50 30 50 10", "10 10 50 10 10 30 50 30"])
def test_reversed_and_crosswise_corners_give_the_rectangle(read, corners):
    assert areas(read(f"{corners} plane 0").polygons).tolist() == [800]


def test_rows_with_no_area_are_dropped_and_counted(read):
    flat = "10 10 50 10 50 10 10 10 plane 0\n.1 .2 10.1 30.2 20.1 60.2 30.1 90.2 plane 1\n"
    labels = read(flat + CLEAN)
    assert (labels.names, labels.dropped) == (["plane", "ship"], 2)


def test_an_empty_file_has_no_objects(read):
    assert read("").polygons.shape == (0, 4, 2)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"{CORNERS} boat 0", "unknown class 'boat'.*plane, baseball-diamond"),
        ("0 .1 .1 .5 .1 .5 .3 .1 .3", "gmiou convert"),
        ("0 .5 .5 .2 .1", "gmiou convert"),
        (f"3 {CORNERS}", "no class name"),
        (f"plane: {CORNERS}", "'plane:' is not a number"),
        ("10 10 50 10 50 30 plane 0", "found 8 field"),
        ("10 10 50 10 50 30 10 plane 0", "'plane' is not a number"),
        ("10 10 50 nan 50 30 10 30 plane 0", "'nan' is not a finite"),
        ("10 10 50 1e300 50 30 10 30 plane 0", "'1e300' is not a finite"),
        ("10,5 10 50 10 50 30 10 30 plane 0", "decimal point"),
        (f"{CORNERS} storage tank", "no spaces"),
        (f"{CORNERS} storage tank 0", "no space"),
        (f"{CORNERS} plane 0.93", "difficulty '0.93'"),
        (f"{CORNERS} ../x 0", "cannot be part of a file name"),
        ("1" * 5000, "limit of 4,096"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_row_is_named(read, row, cause):
    with pytest.raises(GmiouError, match=rf"a\.txt, line 4: .*{cause}"):
        read(f"gsd:1\n{CLEAN}{row}\n{CLEAN}", DOTA_CLASSES)


def test_line_numbers_hold_across_blocks(read):
    with pytest.raises(GmiouError, match="line 300001: found 1 field"):
        read("       \n" * 300_000 + "oops")


def test_a_file_with_no_line_break_is_refused(read):
    with pytest.raises(GmiouError, match="line 1: longer than"):
        read("1 " * 2_000_000)


def test_too_many_lines_are_refused_before_any_is_parsed(read, monkeypatch):
    monkeypatch.setattr(module, "MAX_LABEL_LINES", 2)
    assert len(read(CLEAN).names) == 2
    with pytest.raises(GmiouError, match="limit of 2 lines"):
        read("oops\n" + CLEAN)


def test_another_encoding_is_named(read):
    with pytest.raises(GmiouError, match="save it as UTF-8"):
        read(CLEAN.encode("utf-16"))


def test_names_take_the_spelling_of_the_given_classes(read):
    assert read(CLEAN, ["SHIP", "Plane"]).names == ["Plane", "SHIP"]


def test_a_folder_has_one_spelling_for_a_class(tmp_path):
    for name, class_name in ("a.b c.txt", "Car"), ("d.TXT", "car"), ("e.txt", "Boeing737"):
        (tmp_path / name).write_text(f"{CORNERS} {class_name}")
    (tmp_path / "._d.txt").write_bytes(b"\x00\x05\xff")
    names = {stem: labels.names for stem, labels in read_label_folder(tmp_path).items()}
    assert names == {"a.b c": ["car"], "d": ["car"], "e": ["Boeing737"]}


def test_a_folder_without_labels_is_an_error(tmp_path):
    with pytest.raises(GmiouError, match="no label files"):
        read_label_folder(tmp_path)


def test_classes_have_a_fixed_order():
    labels = label(*[box(0, 0, 1, 1)] * 5, names=["van", "helipad", "Bus", "ship", "plane"])
    assert classes_of([labels]) == ("plane", "ship", "helipad", "Bus", "van")


def test_formatted_labels_read_back(read):
    assert format_labels(read(CLEAN)) == CLEAN
    with pytest.raises(GmiouError, match="space"):
        format_labels(label(box(0, 0, 1, 1), names=["storage tank"]))


def test_real_labels(real_data):
    labels = read_label_folder(real_data / "dota" / "labelTxt", DOTA_CLASSES)
    assert (len(labels), sum(len(scene.names) for scene in labels.values())) == (9, 1022)
