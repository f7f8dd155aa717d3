import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from gmiou_mmrotate.dota.split.releases import open_release
from gmiou_mmrotate.errors import GmiouError
from tests.dota.test_folders import lay_out

ORIENTED = "10 0 20 10 10 20 0 10 ship 0\n"
UPRIGHT = "0 0 20 0 20 20 0 20 ship 0\n"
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
    subsets = open_release(download, version)
    scenes = {name: list(files.images) for name, files in subsets.items()}
    assert scenes == {"train": ["P0", "P1"], "val": ["P2"], "test": ["P3"]}
    assert subsets["train"].labels["P1"] == download / "train" / labels / "P1.txt"
    assert subsets["test"].labels == {}


def test_test_scenes_in_a_folder_called_images(download):
    (download / "test").rename(download / "images")
    assert list(open_release(download)["test"].images) == ["P3"]


def test_faults_in_a_download(download):
    with pytest.raises(GmiouError, match="no train, val or test"):
        open_release(download / "val")
    with pytest.raises(GmiouError, match=r"no oriented v2\.0 labels"):
        open_release(download, "2.0")
    with zipfile.ZipFile(download / "test/images/part2.zip", "w") as archive:
        archive.writestr("images/P4.png", "x")
    with pytest.raises(GmiouError, match=r"part2\.zip is not unpacked"):
        open_release(download)
    lay_out(download, "test/images/images/P4.png")
    assert list(open_release(download)["test"].images) == ["P3", "P4"]
    lay_out(download, "train/images/1/images/P0.png", content="another")
    with pytest.raises(GmiouError, match="differ but share a name"):
        open_release(download)


@pytest.mark.parametrize("folder", ["test-dev", "test"])
def test_the_test_scenes_of_two_versions(download, folder):
    (download / "test").rename(download / "images")
    lay_out(download, f"{folder}/images/P4.png")
    assert list(open_release(download)["test"].images) == ["P3", "P4"]


@pytest.fixture
def flat_archives(tmp_path):
    """v1.5's two archives, which hold the same names and no folder."""
    root = lay_out(tmp_path / "data/DOTA", "train/images/P0.png", "train/images/P1.png")
    (folder := root / "train/labelTxt-v1.5").mkdir()
    for name, content in ("DOTA-v1.5_train_hbb", UPRIGHT), ("DOTA-v1.5_train", ORIENTED):
        with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
            archive.writestr("P0.txt", content)
            archive.writestr("P1.txt", "")
    return folder


def contents(root):
    train = open_release(root)["train"]
    return [path.read_text() for path in train.labels.values()], train.warnings()


def test_upright_labels_unzipped_over_the_oriented_ones(flat_archives):
    root = flat_archives.parents[1]
    shutil.unpack_archive(flat_archives / "DOTA-v1.5_train_hbb.zip", flat_archives)
    assert contents(root) == ([ORIENTED, ""], [])
    assert (flat_archives / "P0.txt").read_text() == UPRIGHT

    (flat_archives / "DOTA-v1.5_train.zip").unlink()
    assert re.match("every box in .* is upright", *contents(root)[1])

    corrected = ORIENTED.replace("ship", "plane")
    (flat_archives / "P0.txt").write_text(corrected)
    assert contents(root) == ([corrected, ""], [])


@pytest.mark.skipif(not shutil.which("unzip"), reason="needs unzip")
def test_the_documented_command_unzips_the_oriented_labels(flat_archives, tmp_path):
    page = (Path(__file__).parents[2] / "docs/dota.md").read_text()
    (command,) = re.findall("^find .*", page, re.MULTILINE)
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    for archive in flat_archives.glob("*.zip"):
        archive.unlink()
    assert contents(tmp_path / "data/DOTA") == ([ORIENTED, ""], [])
