import zipfile

import cv2
import numpy as np
import pytest

from gmiou_mmrotate.dota.folders import open_folder, subset_folders, subset_of
from gmiou_mmrotate.dota.split.releases import open_download
from gmiou_mmrotate.errors import GmiouError


def lay_out(root, *names, content="x"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def test_files_pair_whatever_their_suffix_dots_and_spaces(tmp_path):
    lay_out(tmp_path, "images/a.jpg", "images/b.c.JPEG", "images/d é.tiff", "images/lone.png")
    lay_out(tmp_path, *(f"labelTxt/{n}" for n in ("a.txt", "b.c.TXT", "d é.txt", "stray.txt")))
    folder = open_folder(tmp_path)
    assert list(folder.images) == list(folder.labels) == ["a", "b.c", "d é"]
    assert folder.scene_labels == tmp_path / "labelTxt"
    assert [path.name for path in folder.unpaired] == ["lone.png", "stray.txt"]
    images, labels = folder.warnings()
    assert "1 image" in images and "lone.png" in images
    assert "1 label" in labels and "stray.txt" in labels


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/a.png", "labelTxt/b.txt"], r"needs a\.txt"),
        (["a.png"], "no such folder"),
        (["images/a.gif"], "has no images"),
        (["images/a.png", "split.json"], "damaged"),
    ],
)
def test_unusable_folders(tmp_path, names, message):
    with pytest.raises(GmiouError, match=message):
        open_folder(lay_out(tmp_path, *names))


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(GmiouError, match="format 2"):
        open_folder(lay_out(tmp_path, "split.json", content='{"format": 2}'))


def test_a_folder_of_mmrotates_splitter(tmp_path):
    lay_out(tmp_path, "images/P__1024__0___0.png", "annfiles/P__1024__0___0.txt", content="")
    assert open_folder(tmp_path).labels == {}
    folder = open_folder(lay_out(tmp_path, "annfiles/P__1024__0___0.txt"))
    assert len(folder.labels) == 1 and folder.scene_labels is None
    lay_out(tmp_path, "scene_labels/P.txt")
    assert open_folder(tmp_path).scene_labels == tmp_path / "scene_labels"


@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        ({"P__64__0___0": (64, 64), "P__128__30___0": (128, 128)}, {64, 128}),
        ({"P__64__0___0": (40, 64), "P__64__30___0": (40, 64)}, {64}),  # not padded
        ({"P__1__0___0": (20, 30), "Q__1__9___9": (64, 64), "Q__0.5__0___0": (64, 64)}, {64, 128}),
        ({"P__64__0___0": (64, 64), "Q": (64, 64)}, set()),
        ({"cam__2024__05___1": (64, 64)}, set()),
        ({"cam__2024__5___1": (64, 64)}, set()),
        ({"cam__24__0___0": (64, 64)}, set()),
        ({"cam__3__5___1": (48, 64)}, set()),
    ],
)
def test_names_and_real_sizes_tell_tiles_from_scenes(tmp_path, shapes, sizes):
    (tmp_path / "images").mkdir()
    for name, shape in shapes.items():
        cv2.imwrite(str(tmp_path / "images" / f"{name}.png"), np.zeros(shape, np.uint8))
        lay_out(tmp_path, f"labelTxt/{name}.txt")
    folder = open_folder(tmp_path)
    assert folder.tile_sizes == sizes
    assert folder.scene_labels == (None if sizes else tmp_path / "labelTxt")


def test_scene_labels_show_that_an_image_is_a_scene(tmp_path):
    lay_out(tmp_path, "images/cam__2024__5___1.png", "scene_labels/cam__2024__5___1.txt")
    assert open_folder(tmp_path).tile_sizes == set()


def test_subsets_go_by_several_names(tmp_path):
    names = ("Train", "val2017", "validation", "test-dev", "test-challenge", "trainval", "2017")
    expected = ["train", "val", "val", "test", "test-challenge", None, None]
    assert list(map(subset_of, names)) == expected
    lay_out(tmp_path, "Valid/a", "val/a", "train/a", "images/a", "test")
    assert subset_folders(tmp_path) == {
        "train": [tmp_path / "train"],
        "val": [tmp_path / "val", tmp_path / "Valid"],
    }


DOWNLOAD = [
    "train/images/images/P0.png",
    "train/images/1/images/P0.png",
    "train/images/part2/images/P1.png",
    "train/images/__MACOSX/P9.png",
    *(
        f"train/{folder}/P{number}.txt"
        for number in (0, 1)
        for folder in (
            "labelTxt-v1.0/labelTxt",
            "labelTxt-v1.0/trainset_reclabelTxt",
            "labelTxt-v1.0/Train_Task2_gt",
            "labelTxt-v1.5/DOTA-v1.5_train",
            "labelTxt-v1.5/DOTA-v1.5_train_hbb",
            "meta",
        )
    ),
    "val/images/P2.png",
    "val/labelTxt-v1.0/P2.txt",
    "val/labelTxt-v1.5/P2.txt",
    "test/images/part1/P3.png",
    "test/test_info.json",
]


@pytest.fixture
def download(tmp_path):
    for name in DOWNLOAD:
        lay_out(tmp_path / "DOTA-v1.5 hbb", name, content=name if name.endswith("txt") else "x")
    return tmp_path / "DOTA-v1.5 hbb"


@pytest.mark.parametrize(
    ("version", "labels"),
    [(None, "labelTxt-v1.0/labelTxt"), ("1.5", "labelTxt-v1.5/DOTA-v1.5_train")],
)
def test_a_download_as_it_unpacks(download, version, labels):
    subsets = open_download(download, version)
    scenes = {name: list(files.images) for name, files in subsets.items()}
    assert scenes == {"train": ["P0", "P1"], "val": ["P2"], "test": ["P3"]}
    assert subsets["train"].labels["P1"] == download / "train" / labels / "P1.txt"
    assert subsets["test"].labels == {}


def test_test_scenes_in_a_folder_called_images(download):
    (download / "test").rename(download / "images")
    assert list(open_download(download)["test"].images) == ["P3"]


def test_faults_in_a_download(download):
    with pytest.raises(GmiouError, match="no train, val or test"):
        open_download(download / "val")
    with pytest.raises(GmiouError, match=r"no oriented v2\.0 labels"):
        open_download(download, "2.0")
    with zipfile.ZipFile(download / "test/images/part2.zip", "w") as archive:
        archive.writestr("images/P4.png", "x")
    with pytest.raises(GmiouError, match=r"part2\.zip is not unpacked"):
        open_download(download)
    lay_out(download, "test/images/images/P4.png")
    assert list(open_download(download)["test"].images) == ["P3", "P4"]
    lay_out(download, "train/images/1/images/P0.png", content="another")
    with pytest.raises(GmiouError, match="differ but share a name"):
        open_download(download)
