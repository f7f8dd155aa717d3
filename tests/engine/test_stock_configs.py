"""What `--data`, `--size` and `--config` make of MMRotate's configs."""

import pytest
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope
from mmrotate.registry import DATASETS

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.config.nodes import typed_nodes
from gmiou_mmrotate.engine.config.stock import describe_foreign
from tools.experiments.stock import box_heads

MOSAIC = "mmrotate::rotated_rtmdet/rotated_rtmdet_l-100e-aug-dota.py"
HRSC = "mmrotate::rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_rr-6x_hrsc.py"
COCO_STYLE = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_6x_ssdd.py"


def with_data(name, folder):
    cfg = config.load_config(name)
    for stage in config.STAGES:
        config.set_data(cfg, stage, folder)
    config.set_classes(cfg, None)
    config.set_input_size(cfg, 128)
    config.settle_classes(cfg)
    config.settle_inputs(cfg)
    return cfg


@pytest.mark.parametrize("name", [MOSAIC, HRSC, COCO_STYLE, "gmiou_r3det"])
def test_its_pipelines_load_a_folder_at_the_size_asked_for(name, tiny_data):
    cfg = with_data(name, tiny_data / "train")
    init_default_scope("mmrotate")
    train, val = (DATASETS.build(cfg[f"{stage}_dataloader"].dataset) for stage in ("train", "val"))
    items = [train[index] for index in range(8)]
    for hook in cfg.get("custom_hooks", []):
        if "switch_pipeline" in hook:
            train.pipeline = Compose(hook.switch_pipeline)
            items.append(train[0])
    assert {item["inputs"].shape for item in (*items, val[0])} == {(3, 128, 128)}
    assert {item["data_samples"].gt_instances.bboxes.shape[1] for item in items} == {5}
    assert {head.num_classes for head in box_heads(cfg)} == {3}
    assert cfg.val_evaluator.type == cfg.test_evaluator.type == "DOTASceneMetric"


def test_classes_that_turn_by_right_angles_are_followed_by_name(tmp_path, tiny_data):
    (tmp_path / "images").symlink_to(tiny_data / "scenes" / "train" / "images")
    (tmp_path / "labelTxt").mkdir()
    for image in (tmp_path / "images").iterdir():
        rows = (f"1 1 9 1 9 9 1 9 {name} 0\n" for name in ("aardvark", "roundabout"))
        (tmp_path / "labelTxt" / f"{image.stem}.txt").write_text("".join(rows))
    cfg = with_data(MOSAIC, tmp_path)
    nodes = typed_nodes([cfg.train_dataloader, cfg.custom_hooks])
    roundabout = cfg.train_dataloader.dataset.metainfo.classes.index("roundabout")
    assert [n.rect_obj_labels for n in nodes if "rect_obj_labels" in n] == [[roundabout]] * 2


def test_size_alone_keeps_mmrotates_dataset_and_its_proportions():
    cfg = config.load_config(HRSC)
    config.set_input_size(cfg, 1600)
    assert cfg.test_dataloader.dataset.type == "HRSCDataset"
    assert cfg.test_dataloader.dataset.pipeline[1].scale == (1600, 1024)


def test_validating_on_a_folder_keeps_the_classes_of_mmrotates_dataset(tiny_data):
    cfg = config.load_config(MOSAIC)
    config.set_data(cfg, "val", tiny_data / "val")
    config.settle_classes(cfg)
    assert cfg.val_dataloader.dataset.metainfo.classes[0] == "plane"


def test_a_detector_of_quadrilaterals_is_refused(tiny_data):
    cfg = config.load_config("mmrotate::gliding_vertex/gliding-vertex-qbox_r50_fpn_1x_dota.py")
    with pytest.raises(GmiouError, match="quadrilaterals"):
        config.set_data(cfg, "train", tiny_data / "train")


@pytest.mark.parametrize(
    ("name", "count", "size", "tiled"), [(MOSAIC, 15, 1024, True), (HRSC, 1, 800, False)]
)
def test_a_config_describes_a_checkpoint_of_mmrotates(name, count, size, tiled):
    description = describe_foreign(config.load_config(name))
    framing = description.framing
    assert (len(description.classes), framing.input_size, framing.tiled) == (count, size, tiled)
    assert description.model["backbone"]["init_cfg"] is None
