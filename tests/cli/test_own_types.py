"""Classes, subclasses and lazy configs, from training through the checkpoint to `predict`."""

import re
import sys

import pytest
import torch
from mmdet.models import RetinaNet
from mmengine.registry import RUNNERS

from gmiou_mmrotate import Detector, DOTAFolderDataset, DOTASceneMetric, GmiouError, LoadScene, cli
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint
from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.engine import config
from tests.tiny import build_model, tiny_config

PARTS = """
from mmdet.models import FPN

from gmiou_mmrotate import GMIoULoss


class MyNeck(FPN):
    pass


class MyLoss(GMIoULoss):
    pass
"""
IMPORTS = {
    "mmdet.RetinaNet": "from mmdet.models import RetinaNet",
    "mmdet.FPN": "from my_parts import MyNeck",
    "GMIoULoss": "from my_parts import MyLoss",
    "GN": "from torch.nn import GroupNorm",
    "OptimWrapper": "from mmengine.optim import OptimWrapper",
    "CheckpointHook": "from mmengine.hooks import CheckpointHook",
    **{
        name: f"from gmiou_mmrotate import {name}"
        for name in ("LoadScene", "DOTAFolderDataset", "DOTASceneMetric", "GMIoURetinaHead")
    },
}


class MyDataset(DOTAFolderDataset):
    pass


def gmiou(*arguments):
    return cli.main(list(map(str, arguments)))


def one_epoch(data, work_dir, **overrides):
    return tiny_config(data, work_dir, **{"train_cfg.max_epochs": 1, **overrides})


def test_classes_in_place_of_names(tiny_data, tmp_path):
    cfg = one_epoch(tiny_data, tmp_path)
    cfg.model.type, cfg.val_evaluator.type = RetinaNet, DOTASceneMetric
    for _, dataset in config.datasets(cfg):
        dataset.type = MyDataset
        next(step for step in dataset.pipeline if "size" in step).type = LoadScene
    config.set_classes(cfg, None)
    RUNNERS.build(cfg).train()

    description = Detector(tmp_path / "epoch_1.pth", "cpu").runtime.description
    assert description.framing == Framing(96, 96, gap=32)
    assert description.classes == ["barge", "building", "truck"]
    assert description.model["type"] == "mmdet.RetinaNet"


def test_a_lazy_config_with_parts_that_are_not_registered(tiny_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_parts.py").write_text(PARTS)
    text = one_epoch(tiny_data, tmp_path / "run").pretty_text
    for name, line in IMPORTS.items():
        text, count = re.subn(f"type='{name}'", f"type={line.split()[-1]}", f"{line}\n{text}")
        assert count, name
    (lazy := tmp_path / "lazy.py").write_text(text)
    checkpoint = tmp_path / "run" / "epoch_1.pth"

    assert gmiou("train", lazy, "--data", tiny_data, "--size", 64) == 0
    assert Description.of(read_checkpoint(checkpoint)).framing == Framing(64, 96, gap=32)
    # The config that the run saved names each class by its import path.
    assert gmiou("test", tmp_path / "run" / "lazy.py", checkpoint) == 0
    assert (tmp_path / "run" / "test" / "metrics.json").is_file()

    del sys.modules["my_parts"]
    with pytest.raises(GmiouError, match=r"my_parts\.My.*--custom-imports"):
        Detector(checkpoint, "cpu")
    flags = "--custom-imports", "my_parts", "--out", tmp_path / "found"
    assert gmiou("predict", checkpoint, tiny_data / "scenes" / "val", *flags) == 0
    del sys.modules["my_parts"]


def test_a_balanced_data_set_with_distorted_colours_trains(tiny_data, tmp_path):
    cfg = one_epoch(tiny_data, tmp_path)
    dataset = cfg.train_dataloader.dataset
    dataset.pipeline.insert(-1, dict(type="mmdet.PhotoMetricDistortion"))
    cfg.train_dataloader.dataset = dict(
        type="ClassBalancedDataset", dataset=dataset, oversample_thr=1.0
    )
    runner = RUNNERS.build(cfg)
    runner.train()
    balanced = runner.train_dataloader.dataset
    assert len(balanced) > len(balanced.dataset) and balanced[0]["inputs"].is_floating_point()
    assert 0 < runner.message_hub.get_scalar("train/loss").current() < 100
    assert Detector(tmp_path / "epoch_1.pth", "cpu").runtime.description.framing == Framing(
        96, 96, gap=32
    )


def test_a_checkpoint_holds_no_path(tiny_data, tmp_path):
    cfg = tiny_config(tiny_data, tmp_path / "run", **{"train_cfg.val_interval": 1})
    torch.save(build_model(cfg.model).backbone.state_dict(), weights := tmp_path / "backbone.pth")
    cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint=str(weights))
    cfg.default_hooks.checkpoint.save_best = "dota/mAP"
    RUNNERS.build(cfg).train()
    saved = list((tmp_path / "run").glob("*.pth"))
    assert len(saved) >= 3
    for path in saved:
        content = path.read_bytes()
        assert not [name for name in (tmp_path.name, tiny_data.name) if name.encode() in content]
