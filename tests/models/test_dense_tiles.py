"""A head whose outputs are perfect must find every object, however crowded the tile."""

import math

import pytest
import torch
from mmrotate.structures.bbox import qbox2rbox

from gmiou_mmrotate import ops
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint
from gmiou_mmrotate.checkpoints.loading import load_model
from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.labels import read_labels
from gmiou_mmrotate.dota.split import split_scenes
from gmiou_mmrotate.engine.config import load_config
from gmiou_mmrotate.functional import long_edge
from gmiou_mmrotate.models.box_coding import on_tensors
from gmiou_mmrotate.models.targets import Objects
from tests.stored import save_tiny, tiny_checkpoint
from tests.tiny import build_model, instances, tiny_config


@pytest.fixture(scope="module")
def head():
    model = load_config("gmiou_retinanet_dcl").model
    model.backbone.update(depth=18, init_cfg=None)
    return build_model(model).bbox_head


def detect_perfectly(head, boxes, labels=None, **test_cfg):
    sizes = head.map_sizes(1024, 1024)
    anchors = head.anchors(sizes, boxes.device)
    targets, labels = (
        each[0] for each in head.assign(sizes, Objects.pack([instances(boxes, labels)]))
    )
    rows = (
        torch.where(labels[:, None] == torch.arange(head.num_classes), 5.0, -10.0),
        on_tensors(head.bbox_coder).encode(anchors, targets),
        20 * head.angle_coder.encode(long_edge(targets)[:, 4]) - 10,
    )
    counts = [height * width * head.num_base_priors for height, width in sizes]
    maps = [
        [
            level.reshape(1, *size, -1).movedim(3, 1)
            for level, size in zip(each.split(counts), sizes, strict=True)
        ]
        for each in rows
    ]
    (found,) = head.predict_by_feat(*maps, [{}], cfg={**head.test_cfg, **test_cfg})
    return found.bboxes.tensor


def grid(count):
    side = math.ceil(count**0.5)
    centres = (torch.cartesian_prod(torch.arange(side), torch.arange(side)) + 0.5) * 1024 / side
    shape = torch.tensor([800 / side, 500 / side, 0.3]).expand(len(centres), 3)
    return torch.cat((centres, shape), dim=1)[:count]


def assert_all_found(found, boxes):
    assert len(found) == len(boxes)
    assert ops.box_iou(boxes, found).amax(1).min() > 0.95


def test_a_real_tile_of_502_objects(head, real_data, tmp_path, warned):
    for kind, suffix in (("images", ".*"), ("labelTxt", ".txt")):
        (tmp_path / kind).mkdir()
        (source,) = (real_data / "dota" / kind).glob(f"P0706{suffix}")
        (tmp_path / kind / source.name).symlink_to(source)
    split_scenes(tmp_path / "images", tmp_path / "labelTxt", tmp_path / "split")
    labels = read_labels(tmp_path / "split" / "annfiles" / "P0706__1024__87___0.txt")
    boxes = qbox2rbox(torch.from_numpy(labels.polygons).float().flatten(1))
    classes = [sorted(set(labels.names)).index(name) for name in labels.names]

    assert len(boxes) == 502
    assert_all_found(detect_perfectly(head, boxes, classes), boxes)
    assert not warned


@pytest.mark.parametrize("count", [3000, 10_000])
def test_thousands_of_separate_objects(head, count, warned):
    assert_all_found(detect_perfectly(head, grid(count)), grid(count))
    assert not warned


@pytest.mark.parametrize("cap", ["nms_pre", "max_per_img"])
def test_a_cap_that_binds_is_honoured_and_reported(head, cap, warned):
    assert 0 < len(detect_perfectly(head, grid(100), **{cap: 50})) <= 50
    assert f"test_cfg.{cap}=50" in warned[0]


def test_class_agnostic_nms(head):
    boxes = torch.tensor([[100.0, 100, 60, 30, 0], [130, 100, 60, 30, 0]])
    for agnostic, count in ((False, 2), (True, 1)):
        nms = dict(iou_threshold=0.1, class_agnostic=agnostic)
        assert len(detect_perfectly(head, boxes, [0, 1], nms=nms)) == count


def test_a_released_checkpoint_loses_the_caps_that_its_config_came_with(real_data):
    path = real_data / "released" / "599aab3" / "epoch_5.pth"
    stored = read_checkpoint(path)["gmiou"]["model"]["test_cfg"]
    loaded = load_model(path)[0].bbox_head.test_cfg
    assert set(stored) - set(loaded) == {"nms_pre", "max_per_img"}


def test_caps_that_a_user_chose_stay():
    for version, caps in ((1, dict(nms_pre=77)), (2, dict(nms_pre=2000, max_per_img=2000))):
        checkpoint = tiny_checkpoint(format=version)
        checkpoint["gmiou"]["model"]["test_cfg"] = caps
        assert Description.of(checkpoint).model["test_cfg"] == caps


def test_an_old_runs_saved_config_loses_them_too(tmp_path, monkeypatch):
    tiny_config(**{"model.test_cfg.nms_pre": 2000}).dump(tmp_path / "saved.py")
    seen = []
    monkeypatch.setattr("gmiou_mmrotate.cli.test.run_job", lambda cfg, *_: seen.append(cfg))
    monkeypatch.setattr("gmiou_mmrotate.engine.config.require_data", lambda *_: None)
    command = ["test", str(tmp_path / "saved.py"), str(save_tiny(tmp_path, format=1))]
    main(command)
    main([*command, "--cfg-options", "model.test_cfg.nms_pre=2000"])
    assert [cfg.model.test_cfg.get("nms_pre") for cfg in seen] == [None, 2000]
