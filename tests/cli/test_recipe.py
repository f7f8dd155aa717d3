"""The recipe through the commands: what the data chose reaches `test`, `predict` and `export`."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch

from gmiou_mmrotate import Detector
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint, write_checkpoint
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.labels import Labels, format_labels
from gmiou_mmrotate.dota.synthetic import write_scenes
from tests.jobs import gmiou
from tests.stored import (
    bounds_of,
    random_checkpoint,
    use_white_rectangle_finder,
    with_rectangles,
)
from tests.tiny import recipe_config

CONFIG = "gmiou_retinanet_nano"
QUICK = (
    "--cfg-options",
    "model.backbone.init_cfg=None",
    "train_cfg.max_epochs=2",
    "train_dataloader.batch_size=2",
    "train_dataloader.dataset.windows_per_epoch=4",
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on scenes of over twice the input size, with no validation."""
    run = tmp_path_factory.mktemp("recipe")
    write_scenes(run / "train", 2, 700, seed=0)
    assert gmiou("train", CONFIG, "--data", run, "--size", 128, "--work-dir", run, *QUICK) == 0
    return run


def test_the_log_and_the_checkpoint_say_what_was_chosen(run):
    described = Description.of(read_checkpoint(run / "epoch_2.pth"))
    assert (described.framing.input_size, described.framing.tile_size) == (128, 128)
    assert described.model["bbox_head"]["anchor_generator"]["strides"] == [8, 16]
    assert "at scale 1 with strides [8, 16]" in next(run.glob("*/*.log")).read_text()


def test_check_reports_the_same_choice(run, tmp_path):
    assert gmiou("check", run, "--config", CONFIG, "--size", 128, "--out", tmp_path) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["chosen"].partition(", on windows")[0] in next(run.glob("*/*.log")).read_text()


def test_a_resumed_run_ends_with_the_same_weights(run, tmp_path):
    for name in ("epoch_1.pth", "flags.json"):
        shutil.copy(run / name, tmp_path)
    assert gmiou("train", CONFIG, "--work-dir", tmp_path, "--resume") == 0
    ours, unbroken = (read_checkpoint(f / "epoch_2.pth")["state_dict"] for f in (tmp_path, run))
    torch.testing.assert_close(ours, unbroken, rtol=0, atol=0)


def test_a_large_scene_is_tested_in_the_tiles_of_predict(run, tmp_path, monkeypatch):
    use_white_rectangle_finder(monkeypatch)
    places = [[10, 20, 40, 30], [110, 115, 140, 135], [560, 270, 595, 295]]
    outlines = np.array([[(a, b), (c, b), (c, d), (a, d)] for a, b, c, d in places], float)
    for kind in ("images", "labelTxt"):
        (tmp_path / kind).mkdir()
    cv2.imwrite(str(scene := tmp_path / "images" / "a.png"), with_rectangles(600, 300, places))
    labels = Labels(outlines, ["building"] * 3, np.zeros(3, int))
    (tmp_path / "labelTxt" / "a.txt").write_text(format_labels(labels))

    flags = "--data", tmp_path, "--work-dir", tmp_path, "--show-dir", tmp_path / "shown"
    assert gmiou("test", CONFIG, run / "epoch_2.pth", *flags) == 0
    assert len(list((tmp_path / "shown").iterdir())) > 15
    assert bounds_of(read_detections(tmp_path / "test" / "scenes").polygons) == places
    assert bounds_of(Detector(run / "epoch_2.pth", "cpu")(scene).polygons) == places
    assert json.loads((tmp_path / "test" / "metrics.json").read_text())["AP75"] == pytest.approx(1)


def test_a_timm_model_is_exported(run, tmp_path):
    pytest.importorskip("onnxruntime")
    # The command itself holds onnxruntime's results against the model's.
    assert gmiou("export", run / "epoch_2.pth", "--out", tmp_path / "model.onnx") == 0


def test_soft_decoding_is_exported(tmp_path):
    pytest.importorskip("onnxruntime")
    head = dict(angle_coder=dict(type="QuarterDCLCoder"), loss_angle=dict(type="DCLLoss"))
    checkpoint = random_checkpoint(recipe_config(**{"model.bbox_head": head}))
    write_checkpoint(checkpoint, tmp_path / "model.pth")
    assert gmiou("export", tmp_path / "model.pth") == 0
