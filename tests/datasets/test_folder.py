import math

import cv2
import numpy as np
import pytest
from mmengine.registry import DATASETS, init_default_scope

from gmiou_mmrotate.datasets.folder import training_scale
from gmiou_mmrotate.datasets.transforms import fit_square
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
    assert training_scale(data, 400) == (200, False)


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
    assert len(data) == 1 and training_scale(data, 128) == (128, True)


def test_a_large_scene_is_not_silently_shrunk(tmp_path):
    with pytest.raises(GmiouError, match=r"a\.png is 200 px long.*gmiou split --size 64"):
        dataset(folder_of(tmp_path, SHIP), size=64)


def test_an_unknown_class_is_named_with_its_line(tmp_path):
    with pytest.raises(GmiouError, match=r"a\.txt.*1.*'ship'.*boat"):
        dataset(folder_of(tmp_path, SHIP), metainfo=dict(classes=("boat",)))
