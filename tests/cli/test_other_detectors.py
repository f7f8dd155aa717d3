"""MMRotate's own detectors, cut down, through `train`, `test` and `predict`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from gmiou_mmrotate import Detector, GmiouError
from gmiou_mmrotate.checkpoints.format import read_checkpoint
from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.engine import config
from tools.experiments.stock import DETECTORS, box_heads, cut_down, save, stock_config

CLASSES = ["building", "truck", "barge"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tiny(name, loss=None):
    cfg = cut_down(stock_config(name, loss), width=16, proposals=20)
    cfg.train_dataloader.update(batch_size=2, dataset=dict(indices=4))
    cfg.val_dataloader.batch_size = cfg.test_dataloader.batch_size = 4
    cfg.train_cfg.update(max_epochs=1, val_interval=1)
    cfg.default_hooks.logger.interval = 1
    cfg.randomness = dict(seed=0)
    # So that a model that knows nothing still detects something.
    cfg.model.test_cfg.get("rcnn", cfg.model.test_cfg).update(score_thr=0, nms_pre=8, max_per_img=4)
    for head in box_heads(cfg):
        head.update({"exp_on_reg": True} if "exp_on_reg" in head else {})
    return cfg


def train(cfg, data):
    cfg.visualizer.name = str(Path.cwd())  # MMEngine keeps one of each name, with its folder
    path = save(cfg, Path("stock.py"))
    assert main(["train", path, f"--data={data}", "--size=96", "--work-dir=run"]) == 0
    return path, "run/epoch_1.pth"


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    for name in ("scores", "polygons"):
        ours, theirs = (np.sort(getattr(each, name).ravel()) for each in (found, expected))
        np.testing.assert_allclose(ours, theirs, atol=0.11 if name == "polygons" else 1e-3)


@pytest.mark.parametrize("loss", [None, dict(type="GMIoULoss")], ids=["its own loss", "GMIoU"])
@pytest.mark.parametrize("name", DETECTORS)
def test_it_trains_tests_and_predicts(name, loss, tiny_data, warned):
    path, checkpoint = train(tiny(name, loss), tiny_data)
    (log,) = Path("run").glob("*/vis_data/scalars.json")
    *steps, scores = map(json.loads, log.read_text().splitlines())
    assert len(steps) == 2 and all(0 < step["loss"] < math.inf for step in steps)
    assert "dota/AP75" in scores
    stored = read_checkpoint(checkpoint, "meta")["gmiou"]
    assert (sorted(stored["classes"]), stored["input_size"]) == (sorted(CLASSES), 96)

    # The size and the classes now come from the checkpoint, and in half the cases the model too.
    job = [checkpoint] if loss else [path, checkpoint]
    assert main(["test", *job, f"--data={tiny_data / 'val'}", "--out=tested"]) == 0
    assert set(json.loads(Path("tested/metrics.json").read_text())["per_class"]) == set(CLASSES)
    scenes = tiny_data / "scenes" / "val" / "images"
    assert main(["predict", checkpoint, str(scenes), "--out=found", "--no-pictures"]) == 0
    assert_same(read_detections("found"), read_detections("tested/scenes"))
    assert not [message for message in warned if "tier" in message]


def test_a_checkpoint_of_mmrotates_predicts_with_its_config(tiny_data, capsys):
    cfg = tiny("Oriented R-CNN")
    _, ours = train(cfg, tiny_data)
    checkpoint = read_checkpoint(ours)
    # MMRotate's hold their config as source, and objects that only unpickling could build.
    meta = dict(cfg="open('ran', 'w')", history=np.arange(3))
    weights = {**checkpoint["state_dict"], "data_preprocessor.mean": torch.zeros(3, 1, 1)}
    torch.save(dict(state_dict=weights, meta=meta), "theirs.pth")
    config.set_input_size(cfg, 96)
    cfg.test_dataloader.dataset.metainfo = dict(classes=checkpoint["gmiou"]["classes"])
    cfg.model.roi_head.bbox_head.num_classes = 3
    cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint="absent.pth")
    path, scenes = save(cfg, Path("theirs.py")), str(tiny_data / "scenes" / "val" / "images")

    assert main(["predict", ours, scenes, "--out=ours"]) == 0
    assert main(["predict", "theirs.pth", scenes, "--out=found", "--gap=32", "--config", path]) == 0
    assert_same(read_detections("found"), read_detections("ours"))
    assert not Path("ran").exists()

    detector = Detector("theirs.pth", config=path, min_score=0.99)
    assert detector.tier == "plain" and not len(detector(np.zeros((96, 96, 3), np.uint8)))
    Path("broken.py").write_text("model = dict(")
    capsys.readouterr()
    for words, advice in [
        (["predict", "theirs.pth", scenes], "its --config"),
        (["predict", "theirs.pth", scenes, "--config=broken.py"], "broken.py"),
        (["predict", "theirs.pth", scenes, "--config=gmiou_r3det"], "does not fit"),
        (["predict", ours, scenes, "--config", path], "drop --config"),
        (["predict", ours, scenes, "--precision=bf16"], "runs in fp32"),
        (["export", ours], "GMIoURetinaHead"),
    ]:
        assert main([*words, "--out=refused"]) == 1
        assert advice in capsys.readouterr().err


def test_min_score_holds_for_a_score_that_centredness_lowers(tiny_data):
    _, checkpoint = train(tiny("FCOS"), tiny_data)
    image = next((tiny_data / "val" / "images").iterdir())
    scores = Detector(checkpoint)(image).scores
    middle = float(np.median(scores))
    assert 0 < len(kept := Detector(checkpoint, min_score=middle)(image)) < len(scores)
    assert kept.scores.min() > middle


def test_a_detector_of_upright_boxes_is_refused():
    cfg = tiny("RetinaNet")
    cfg.model.test_cfg.nms.type = "nms"
    torch.save({"weight": torch.ones(1)}, "theirs.pth")
    with pytest.raises(GmiouError, match="rotated boxes"):
        Detector("theirs.pth", config=save(cfg, Path("upright.py")))
