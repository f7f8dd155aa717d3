import zipfile

import pytest

from gmiou_mmrotate.dota.folders import open_folder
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
