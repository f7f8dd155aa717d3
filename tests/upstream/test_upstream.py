"""The installed plugin on upstream's packages and mmcv's compiled ops. See .ci/upstream.sh."""

import json
import socket
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import mmrotate
import pytest
import torch

from gmiou_mmrotate import ops
from gmiou_mmrotate.checkpoints.format import read_checkpoint
from gmiou_mmrotate.cli import main

OURS = """
_base_ = __import__("gmiou_mmrotate").config_path("gmiou_retinanet_dcl_demo")
model = dict(test_cfg=dict(nms_pre=50, score_thr=0.005))
train_dataloader = dict(dataset=dict(data_root={train!r}))
val_dataloader = test_dataloader = dict(dataset=dict(data_root={val!r}))
train_cfg = dict(max_epochs=1, val_interval=1)
"""
# MMRotate's own runner, data set and metric around our head and losses.
THEIRS = """
_base_ = "mmrotate::rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py"
custom_imports = dict(imports=["gmiou_mmrotate"])
model = dict(
    backbone=dict(depth=18, base_channels=8, init_cfg=None),
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=16),
    bbox_head=dict(
        type="GMIoURetinaHead",
        num_classes=3,
        in_channels=16,
        feat_channels=16,
        loss_bbox=dict(_delete_=True, type="GMIoULoss", loss_weight=5.0),
        angle_coder=dict(type="DCLCoder"),
        loss_angle=dict(type="DCLLoss"),
    ),
    train_cfg=dict(assigner=dict(_delete_=True, type="RotatedMaxIoUAssigner")),
    test_cfg=dict(nms_pre=20, score_thr=0.005),
)
data = dict(
    metainfo=dict(classes=("building", "truck", "barge")),
    ann_file="annfiles/",
    data_prefix=dict(img_path="images/"),
    img_shape=(96, 96),
    pipeline=[
        dict(type="mmdet.LoadImageFromFile"),
        dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
        dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
        dict(type="mmdet.Resize", scale=(96, 96)),
        dict(type="mmdet.RandomFlip", prob=0.0),
        dict(type="mmdet.PackDetInputs"),
    ],
)
loader = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(dataset=dict(data_root={train!r}, **data), **loader)
val_dataloader = test_dataloader = dict(dataset=dict(data_root={val!r}, **data), **loader)
train_cfg = dict(max_epochs=1)
default_hooks = dict(logger=dict(interval=1))
"""
# MMRotate's own detector, and a pipeline that --data and --size have to change.
TWO_STAGE = """
_base_ = __import__("gmiou_mmrotate").config_path("gmiou_oriented_rcnn")
proposals = dict(nms_pre=20, max_per_img=20)
model = dict(
    backbone=dict(depth=18, base_channels=8, init_cfg=None),
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=16),
    rpn_head=dict(in_channels=16, feat_channels=16),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=16), bbox_head=dict(in_channels=16, fc_out_channels=16)
    ),
    train_cfg=dict(rpn_proposal=proposals),
    test_cfg=dict(rpn=proposals),
)
train_dataloader = dict(num_workers=0, dataset=dict(indices=4))
val_dataloader = dict(num_workers=0)
train_cfg = dict(max_epochs=1)
"""


@pytest.fixture
def config(tiny_data, tmp_path, monkeypatch):
    """Writes a config on the drawn tiles, and moves to an empty folder."""
    monkeypatch.chdir(tmp_path)

    def write(text):
        folders = {stage: str(tiny_data / stage) for stage in ("train", "val")}
        Path("mine.py").write_text(text.format(**folders))
        return "mine.py"

    return write


def run_mmrotate(script, *arguments):
    path = Path(mmrotate.__file__).parent / ".mim" / "tools" / script
    subprocess.run([sys.executable, path, *arguments], check=True)


def test_this_is_upstream_and_the_installed_plugin():
    assert mmrotate.__version__ == "1.0.0rc1"
    assert Path(ops.__file__).is_relative_to(sys.prefix)


def test_the_compiled_ops_stay_and_agree_with_ours():
    from mmcv import _ext
    from mmcv.ops import box_iou_rotated

    assert _ext.__file__.endswith(tuple(EXTENSION_SUFFIXES))
    torch.manual_seed(0)
    a, b = torch.rand(2, 50, 5) * torch.tensor([40, 40, 30, 30, 3]) + 1
    torch.testing.assert_close(ops.box_iou(a, b), box_iou_rotated(a, b), atol=1e-4, rtol=0)


def test_doctor_finds_nothing_wrong(capsys):
    assert main(["doctor"]) == 0
    assert "compiled (CUDA" in capsys.readouterr().out


def test_gmiou_trains_resumes_scores_and_predicts(config, tiny_data):
    job = [config(OURS), "--size=96", "--work-dir=run"]
    assert main(["train", *job]) == 0
    assert main(["train", *job, "--resume", "--cfg-options", "train_cfg.max_epochs=2"]) == 0
    first, second = (read_checkpoint(f"run/epoch_{epoch}.pth") for epoch in (1, 2))
    assert second["meta"]["iter"] == 2 * first["meta"]["iter"]
    name = "bbox_head.retina_reg.weight"
    assert not torch.equal(first["state_dict"][name], second["state_dict"][name])

    assert main(["test", *job, "run/epoch_2.pth"]) == 0
    scores = json.loads(Path("run/test/metrics.json").read_text())
    assert set(scores["per_class"]) == {"building", "truck", "barge"}
    assert Path("run/test/scenes/Task1_truck.txt").stat().st_size

    scenes = tiny_data / "scenes" / "val" / "images"
    assert main(["predict", "run/epoch_2.pth", str(scenes), "--out=found"]) == 0
    assert any(Path("found").rglob("*.json"))


def test_mmrotates_own_detector_trains_on_a_folder_and_predicts(config, tiny_data):
    job = [config(TWO_STAGE), f"--data={tiny_data}", "--size=96", "--work-dir=run"]
    assert main(["train", *job, "--cfg-options", "val_evaluator.out_dir=scored"]) == 0
    assert "truck" in json.loads(Path("scored/metrics.json").read_text())["per_class"]
    scenes = tiny_data / "scenes" / "val" / "images"
    assert main(["predict", "run/epoch_1.pth", str(scenes), "--out=found"]) == 0
    assert Path("found/Task1_truck.txt").stat().st_size


def test_two_ranks_train_validate_and_end(config, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        monkeypatch.setenv("PORT", str(probe.getsockname()[1]))
    job = ["train", config(OURS), "--size=96", "--work-dir=run", "--gpus=2"]
    # `timeout` lets the launcher stop its ranks, which a kill would leave behind.
    subprocess.run(["timeout", "200", sys.executable, "-m", "gmiou_mmrotate", *job], check=True)
    (log,) = Path("run").glob("*/vis_data/scalars.json")
    assert "dota/mAP" in log.read_text()


@pytest.mark.parametrize("text", [OURS, THEIRS], ids=["our config", "their config"])
def test_mmrotates_own_scripts_run_our_head_and_losses(config, text):
    run_mmrotate("train.py", config(text), "--work-dir=run")
    (log,) = Path("run").glob("*/vis_data/scalars.json")
    logged = json.loads(log.read_text().splitlines()[0])
    assert all(0 < logged[f"loss_{name}"] < 100 for name in ("cls", "bbox", "centre", "angle"))

    run_mmrotate("test.py", "mine.py", "run/epoch_1.pth", "--work-dir=scored")
    (result,) = Path("scored").glob("*/*.json")
    assert 0 <= json.loads(result.read_text())["dota/mAP"] <= 1
