"""MMRotate's own config, data set and metric, on the stand-in ops."""

import shutil
from pathlib import Path

import mmrotate

from gmiou_mmrotate.checkpoints.format import read_checkpoint
from tests.jobs import finish, start

STOCK = ".mim/configs/kfiou/rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota.py"


def test_mmrotates_kfiou_config_trains_and_validates(tiny_data, tmp_path):
    shutil.copytree(tiny_data / "train", tmp_path / "trainval")
    options = {
        "model.backbone.base_channels": 4,
        "model.backbone.init_cfg": None,
        "model.neck.in_channels": "[16,32,64,128]",
        "model.bbox_head.stacked_convs": 0,
        "model.bbox_head.num_classes": 3,
        "train_cfg.max_epochs": 1,
        "train_dataloader.dataset.pipeline.3.scale": "(96,96)",
        "val_dataloader.dataset.pipeline.1.scale": "(96,96)",
    }
    for dataset in ("train_dataloader.dataset", "val_dataloader.dataset"):
        options[f"{dataset}.data_root"] = tmp_path
        options[f"{dataset}.metainfo.classes"] = "(building,truck,barge)"
    config = Path(mmrotate.__path__[0]) / STOCK
    settings = ["--cfg-options", *(f"{key}={value}" for key, value in options.items())]

    output = finish(start("dist_train.sh", config, 1, "--work-dir", tmp_path, *settings))

    assert "dota/mAP" in output
    assert read_checkpoint(tmp_path / "epoch_1.pth")["gmiou"]["classes"][0] == "building"
