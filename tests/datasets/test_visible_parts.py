"""A part of an object that a tile shows and does not label is ignored, never background."""

import shutil

import cv2
import numpy as np
import pytest
import shapely

from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.dota.split import split_scenes
from gmiou_mmrotate.dota.tiles import parse_tile_name
from tests.datasets.test_folder import dataset

BRIDGE = "274 485 1574 485 1574 515 274 515 bridge 0\n"
SHIP = "20 20 60 20 60 40 20 40 ship 0\n"


@pytest.fixture
def tiles(tmp_path):
    cv2.imwrite(str(tmp_path / "S.png"), np.zeros((1024, 1848, 3), np.uint8))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/S.txt").write_text(BRIDGE + SHIP)
    split_scenes(tmp_path, tmp_path / "labels", tmp_path / "tiles", gap=200)
    return tmp_path / "tiles"


def counts(data):
    samples = [data[index]["data_samples"] for index in range(len(data))]
    return [(len(sample.gt_instances), len(sample.ignored_instances)) for sample in samples]


@pytest.mark.parametrize("by_mmrotate", [False, True])
def test_the_other_part_of_a_long_object_is_ignored(tiles, by_mmrotate):
    if by_mmrotate:
        shutil.rmtree(tiles / "scene_labels")
        (tiles / "split.json").unlink()
    data = dataset(tiles, size=1024)
    assert counts(data) == [(2, 0), (0, 1)]
    [part] = data.get_data_info(1)["instances"]
    assert part["bbox"] == [-550, 485, 750, 485, 750, 515, -550, 515]
    assert data.metainfo["classes"][part["bbox_label"]] == "bridge"


def test_a_tile_with_only_such_a_part_still_counts_as_empty(tiles):
    assert counts(dataset(tiles, size=1024, filter_cfg=dict(filter_empty_gt=True))) == [(2, 0)]


def test_labels_that_were_removed_from_the_tiles_stay_background(tiles):
    (tiles / "annfiles/S__1024__0___0.txt").write_text(SHIP.replace("20", "21"))
    assert counts(dataset(tiles, size=1024, metainfo=dict(classes=["ship"]))) == [(1, 0), (0, 0)]


def test_in_a_format_1_folder_every_visible_object_is_an_instance(real_data):
    root = real_data / "released/599aab3/split"
    [scene] = read_label_folder(root / "scene_labels").values()
    data, ignored = dataset(root, size=160), 0
    for item in map(data.get_data_info, range(len(data))):
        _, x, y, _, size = parse_tile_name(item["img_id"])
        parts = shapely.polygons(scene.polygons) & shapely.box(x, y, x + size, y + size)
        assert len(item["instances"]) == (shapely.area(parts) > 0).sum()
        ignored += sum(instance["ignore_flag"] for instance in item["instances"])
    assert ignored
