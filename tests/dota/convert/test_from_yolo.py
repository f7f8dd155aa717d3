from pathlib import Path

import pytest

from gmiou_mmrotate.dota.folders import open_folder
from tests.dota.convert.sets import (
    DOTA,
    FORMATS_NAMED,
    IMAGE,
    NAMES,
    ULTRALYTICS,
    UPRIGHT,
    YOLO,
    convert,
    labels_in,
    subsets_in,
    xml,
)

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
        pytest.param(
            {
                **ULTRALYTICS,
                "data.yaml": f"Train: Train.txt\nValidation: Validation.txt\n{NAMES}path: .\n",
                "Train.txt": "data/images/train/a.png\n",
                "Validation.txt": "data/images/val/b.c.JPEG\n",
                "labels/train/a.txt": YOLO.replace("\n", " 17\n"),
            },
            id="CVAT, with a track's number",
        ),
        pytest.param(
            {**ULTRALYTICS, "d.yaml": f"train: images\\train\nval: .\\images\\val\\\n{NAMES}"},
            id="backslashes",
        ),
        pytest.param(
            {
                **ROBOFLOW,
                "d.yaml": f"train: D:\\my set\\train\\images\nval: v.txt\n{NAMES}",
                "v.txt": '# by hand\r\n"/gone/set/valid/images/b.c.png"\r\n',
            },
            id="paths of another machine",
        ),
        *(
            pytest.param(
                {**ULTRALYTICS, "d.yaml": f"train: images/train\n{key}: images/val\n{NAMES}"},
                id=key,
            )
            for key in ("valid", "validation")
        ),
        pytest.param(
            {
                "Images/a.png": None,
                "Images/b.c.png": None,
                "Labels/a.txt": YOLO,
                "Images/b.c.txt": YOLO,
                "Classes.txt": "no\nsmall vehicle",
                "train.txt": "Images\\a.png",
                "valid.txt": "Images/b.c.png",
            },
            id="lists and no YAML",
        ),
        pytest.param({**ULTRALYTICS, "classes.txt": "#3\nsmall vehicle\n"}, id="a class called #3"),
        pytest.param(
            {**ULTRALYTICS, "d.yaml": NAMES, "images/train/a.png.aux.xml": "<PAMDataset/>"},
            id="GDAL's XML",
        ),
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
        ({"d.yaml": f"train: gone\n{NAMES}"}, "cannot find 'gone'"),
        (
            {"d.yaml": f"train: t.txt\n{NAMES}", "t.txt": "\nimages/b.png"},
            "t.txt, line 2: there is no",
        ),
        ({"d.yaml": f"nc: 3\n{NAMES}"}, "nc is 3, but 2"),
        ({"d.yaml": "", "classes.txt": "a\n\nb\n"}, "classes.txt, line 2: each line is a class"),
        ({"d.yaml": "", "classes.txt": "# my classes\na\nb"}, "classes.txt, line 1"),
        ({"d.yaml": f"kpt_shape: [2, 2]\n{NAMES}"}, FORMATS_NAMED),
        ({"labels/a.txt": "0 .5 .5 .1 .1 30"}, FORMATS_NAMED),
        ({"labels/a.txt": DOTA}, FORMATS_NAMED),
        ({"a.xml": xml(UPRIGHT)}, "choose with --from"),
    ],
)
def test_yolo_faults_are_one_line_and_write_nothing(capsys, files, message):
    assert convert({"images/a.png": None, "labels/a.txt": YOLO, "d.yaml": NAMES, **files}) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("out").exists()


def test_a_count_of_classes_with_their_names_given():
    files = {name.replace("train", "x").replace("val", "y"): v for name, v in ULTRALYTICS.items()}
    files["d.yaml"] = "nc: 2\ntrain: images/x\nval: images/y"
    assert convert(files, "--classes", "no", "small vehicle") == 0
    assert (labels_in("out/train"), labels_in("out/val")) == ({"a": DOTA}, {"b.c": DOTA})


def test_a_path_is_taken_as_written_first():
    files = {"../images/train/outer.png": None, "../labels/train/outer.txt": YOLO}
    assert convert({**ULTRALYTICS, **files, "d.yaml": f"train: ../images/train\n{NAMES}"}) == 0
    assert labels_in("out/train") == {"outer": DOTA}


def test_a_subset_with_a_name_of_its_own_is_kept():
    config = f"train: images/train\nnight: night.txt\nroot: .\n{NAMES}"
    assert convert({**ULTRALYTICS, "d.yaml": config, "night.txt": "data/images/val/b.c.JPEG"}) == 0
    assert subsets_in("out") == {"train": ["a"], "night": ["b.c"]}


def test_images_in_no_subset_or_in_two_are_counted(capsys):
    assert (
        convert({**ULTRALYTICS, "d.yaml": f"train: images/train\nval: images/train\n{NAMES}"}) == 0
    )
    report = capsys.readouterr().out
    assert "1 image(s) in no subset: 'b.c.JPEG'" in report
    assert "1 image(s) are in more than one subset" in report


def test_previews_are_not_background(capsys):
    others = dict.fromkeys(["runs/obb/train/results.png", "preview.png", "test/t.png"])
    assert convert({**ROBOFLOW, **others, "d.yaml": NAMES}) == 0
    assert subsets_in("out") == {"train": ["a"], "val": ["b.c"], "test": ["t"]}
    assert "left out 2 image(s)" in capsys.readouterr().out
