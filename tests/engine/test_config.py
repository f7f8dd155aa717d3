import pytest
from mmdet.models import RetinaNet, SingleStageDetector
from mmengine.config import Config
from mmengine.config.lazy import LazyObject
from mmengine.hooks import CheckpointHook

from gmiou_mmrotate import GmiouError, GMIoULoss, KFIoULoss, RotatedBoxLoss
from gmiou_mmrotate.engine import config


class Mine(GMIoULoss):
    pass


@pytest.mark.parametrize(
    "named",
    [
        "GMIoULoss",
        "mmengine.GMIoULoss",
        "gmiou_mmrotate.GMIoULoss",
        GMIoULoss,
        Mine,
        LazyObject("gmiou_mmrotate", "GMIoULoss"),
        LazyObject("gmiou_mmrotate").GMIoULoss,
    ],
    ids=range(7),
)
def test_a_type_is_known_however_it_is_written(named):
    assert config.is_type(dict(type=named), GMIoULoss)
    assert config.is_type(dict(type=named), RotatedBoxLoss)
    assert not config.is_type(dict(type=named), KFIoULoss)


def test_the_stacks_types_are_known_and_other_nodes_are_no_type():
    assert config.is_type(dict(type="mmdet.RetinaNet"), SingleStageDetector)
    assert config.is_type(dict(type="CheckpointHook"), CheckpointHook)
    for node in (None, {}, dict(type="Absent"), dict(type="absent.RetinaNet"), dict(type=len)):
        assert not config.is_type(node, RetinaNet)


LOAD = dict(type="mmdet.LoadImageFromFile")
BOXES = dict(type="mmdet.LoadAnnotations", box_type="qbox")
SCENE = dict(type="LoadScene", size=96)
ROTATED = dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox"))
STRETCH = dict(type="mmdet.Resize", scale=(96, 96), keep_ratio=False)


def with_pipeline(pipeline, stage="train", outer=None):
    dataset = dict(type="DOTADataset", pipeline=pipeline)
    if outer:
        dataset = dict(type="mmdet.MultiImageMixDataset", dataset=dataset, pipeline=outer)
    return Config({f"{stage}_dataloader": dict(dataset=dataset)})


@pytest.mark.parametrize(
    ("cfg", "advice"),
    [
        (with_pipeline([LOAD, BOXES, ROTATED, STRETCH]), "before ConvertBoxType"),
        (with_pipeline([LOAD, BOXES, ROTATED], outer=[STRETCH]), "before ConvertBoxType"),
        (
            with_pipeline([BOXES, ROTATED, dict(type="RandomChoice", transforms=[[STRETCH]])]),
            "before ConvertBoxType",
        ),
        (
            with_pipeline([BOXES, SCENE, ROTATED, dict(type="RandomResize", scale=(700, 300))]),
            "before ConvertBoxType",
        ),
        (with_pipeline([SCENE, BOXES, ROTATED]), "LoadAnnotations before LoadScene"),
        (with_pipeline([SCENE, STRETCH], "test"), "LoadScene's size"),
    ],
)
def test_an_order_of_transforms_that_misplaces_boxes_is_refused(cfg, advice):
    with pytest.raises(GmiouError, match=advice):
        config.settle_inputs(cfg)


@pytest.mark.parametrize(
    "pipeline",
    [
        [LOAD, BOXES, STRETCH, ROTATED],
        [LOAD, BOXES, ROTATED, {**STRETCH, "keep_ratio": True}],
        [BOXES, SCENE, ROTATED, STRETCH],
    ],
)
def test_an_order_that_keeps_boxes_true_gives_its_size(pipeline):
    config.settle_inputs(cfg := with_pipeline(pipeline))
    assert cfg.trained.input_size == 96


def test_test_data_is_not_taken_for_validation(tmp_path):
    for name in ("Train", "test"):
        (tmp_path / name).mkdir()
    assert config.find_splits(tmp_path) == (tmp_path / "Train", None)
    (tmp_path / "valid").mkdir()
    assert config.find_splits(tmp_path) == (tmp_path / "Train", tmp_path / "valid")


@pytest.mark.parametrize(("name", "size"), [("dcl", 1024), ("dcl_demo", 160), ("dcl_ssdd", 512)])
def test_a_shipped_config_has_one_size_in_all_its_pipelines(name, size):
    found = config.datasets(config.load_config(f"gmiou_retinanet_{name}"))
    assert [s.size for _, each in found for s in each.pipeline if "size" in s] == [size] * 3
