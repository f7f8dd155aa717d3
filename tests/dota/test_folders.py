import cv2
import numpy as np
import pytest

from gmiou_mmrotate.dota.folders import open_folder, subset_folders, subset_of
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
