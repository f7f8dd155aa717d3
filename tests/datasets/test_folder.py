import math
from dataclasses import asdict

import cv2
import numpy as np
import pytest
from mmcv.transforms import BaseTransform
from mmdet.datasets.samplers import AspectRatioBatchSampler
from mmengine.dataset import ClassBalancedDataset, DefaultSampler
from mmengine.registry import DATASETS, init_default_scope

from gmiou_mmrotate.dota.framing import Framing, fit_square
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.functional.boxes import long_edge

SHIP = "20 20 60 20 60 40 20 40 ship 0\n"


def folder_of(root, labels, name="a", shape=(100, 200), label_folder="labelTxt"):
    for kind in ("images", label_folder):
        (root / kind).mkdir(exist_ok=True)
    cv2.imwrite(str(root / "images" / f"{name}.png"), np.zeros((*shape, 3), np.uint8))
    (root / label_folder / f"{name}.txt").write_text(labels)
    return root


def dataset(root, size=128, **options):
    init_default_scope("mmrotate")
    pipeline = [
        dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
        dict(type="LoadScene", size=size),
        dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
        dict(type="mmdet.PackDetInputs"),
    ]
    return DATASETS.build(
        dict(type="DOTAFolderDataset", data_root=root, pipeline=pipeline, **options)
    )


def test_resizing_keeps_the_aspect_ratio_and_so_the_angle(tmp_path):
    data = dataset(folder_of(tmp_path, "50 10 110 70 100 80 40 20 ship 0\n"), size=400)
    item = data[0]
    box = long_edge(item["data_samples"].gt_instances.bboxes.tensor)[0].tolist()
    assert item["inputs"].shape == (3, 400, 400)
    assert box == pytest.approx([150, 90, 120 * 2**0.5, 20 * 2**0.5, math.pi / 4], rel=1e-4)
    assert Framing.of_folder(tmp_path, 400) == Framing(400, 200, tiled=False)


@pytest.mark.parametrize("shape", [(1, 200), (200, 1), (33, 47), (128, 100), (255, 255)])
def test_any_image_fits_the_square(shape):
    image, scale = fit_square(np.zeros((*shape, 3), np.uint8), 128)
    assert image.shape == (128, 128, 3) and scale == 128 / max(shape)


def test_classes_come_from_the_labels_and_a_box_with_no_area_is_dropped(tmp_path):
    rows = SHIP + "10 10 50 10 50 10 10 10 ship 0\n" + SHIP.replace("ship", "Plane")
    data = dataset(folder_of(tmp_path, rows))
    assert data.metainfo["classes"] == ("plane", "ship")
    assert data[0]["data_samples"].gt_instances.labels.tolist() == [1, 0]


def test_difficult_objects_train_unless_the_config_ignores_them(tmp_path):
    folder_of(tmp_path, SHIP + SHIP.replace(" 0\n", " 1\n") + SHIP.replace(" 0\n", " 2\n"))
    for options, counts in (({}, (3, 0)), (dict(diff_thr=0), (1, 2))):
        sample = dataset(tmp_path, **options)[0]["data_samples"]
        assert (len(sample.gt_instances), len(sample.ignored_instances)) == counts


def test_a_folder_of_mmrotates_splitter_is_read_and_its_empty_tiles_left_out(tmp_path):
    for name, rows in (("P1__128__0___0", SHIP), ("P1__128__64___0", "")):
        folder_of(tmp_path, rows, name, (128, 128), "annfiles")
    assert len(dataset(tmp_path)) == 2
    data = dataset(tmp_path, filter_cfg=dict(filter_empty_gt=True))
    assert len(data) == 1 and Framing.of_folder(tmp_path, 128) == Framing(128, 128)


def test_a_large_scene_is_not_silently_shrunk(tmp_path):
    with pytest.raises(GmiouError, match=r"a\.png is 200 px long.*gmiou split --size 64"):
        dataset(folder_of(tmp_path, SHIP), size=64)


def test_an_unknown_class_is_named_with_its_line(tmp_path):
    with pytest.raises(GmiouError, match=r"a\.txt.*1.*'ship'.*boat"):
        dataset(folder_of(tmp_path, SHIP), metainfo=dict(classes=("boat",)))


def scale_of(data):
    return data[0]["data_samples"].scale_factor[0]


def test_a_tile_that_was_not_padded_keeps_its_scale(tmp_path):
    data = dataset(folder_of(tmp_path, SHIP, "P1__128__0___0", (50, 70), "annfiles"))
    assert scale_of(data) == 1 and data[0]["inputs"].shape == (3, 128, 128)


@pytest.mark.parametrize(("scale", "side"), [("1", 128), ("0.5", 256)])
def test_tiles_with_the_names_of_dota_devkit(tmp_path, scale, side):
    folder_of(tmp_path, SHIP, f"P1__{scale}__0___0", (128, 128))
    assert Framing.of_folder(tmp_path, 128) == Framing(128, side, tiled=True)
    assert scale_of(dataset(tmp_path)) == 1


def test_large_tiles_are_refused_for_training_and_tested_at_the_trained_scale(tmp_path):
    folder_of(tmp_path, SHIP, "P1__1024__0___0", (1024, 1024), "annfiles")
    with pytest.raises(GmiouError, match=r"tiles of 1024 px.*shrunk to 160"):
        dataset(tmp_path, size=160)
    data = dataset(tmp_path, size=160, trained=asdict(Framing(160, 320)))
    assert scale_of(data) == 0.5 and data[0]["inputs"].shape == (3, 512, 512)


def test_unsplit_images_are_tested_at_the_scale_of_the_training_tiles(tmp_path):
    folder_of(tmp_path, SHIP)
    assert scale_of(dataset(tmp_path, trained=asdict(Framing(128, 128)))) == 1
    assert scale_of(dataset(tmp_path, trained=asdict(Framing(128, 256)))) == 0.5
    assert scale_of(dataset(tmp_path, size=100, trained=asdict(Framing(128, 128)))) == 0.5
    tiles = dataset(tmp_path, trained=asdict(Framing(128, 64, gap=0)), test_mode=True)
    assert scale_of(tiles) == 2 and len(tiles) == 4 * 2


def test_mmengines_and_mmdets_samplers_can_read_it(tmp_path):
    for name, rows in (("a", SHIP), ("b", SHIP), ("c", SHIP), ("d", SHIP.replace("ship", "buoy"))):
        folder_of(tmp_path, rows, name, (200, 100) if name in "ac" else (100, 200))
    data = dataset(tmp_path)
    assert ClassBalancedDataset(data, oversample_thr=0.7).repeat_indices == [0, 1, 2, 3, 3]
    batches = AspectRatioBatchSampler(DefaultSampler(data, shuffle=False), 2)
    assert list(batches) == [[0, 2], [1, 3]]
    assert isinstance(data.pipeline.transforms[1], BaseTransform)
