import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from gmiou_mmrotate import config_path
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint, write_checkpoint
from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.dota.labels import DOTA_CLASSES
from gmiou_mmrotate.engine import config
from tests.tiny import build_model, tiny_config

SHIPPED = sorted(path.stem for path in Path(config_path("gmiou_retinanet")).parent.glob("*.py"))


def gmiou(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def run(tiny_data, tmp_path_factory):
    """A config that knows nothing of the data, trained on unsplit images through flags."""
    folder = tmp_path_factory.mktemp("own")
    cfg = tiny_config(**{"train_cfg.max_epochs": 1})
    config.set_classes(cfg, ("ship",))
    cfg.dump(folder / "config.py")
    flags = ["--data", tiny_data / "scenes", "--size", 128, "--work-dir", folder / "run", "--amp"]
    assert gmiou("train", folder / "config.py", *flags) == 0
    return folder / "config.py", folder / "run" / "epoch_1.pth"


def test_flags_alone_train_and_test_on_ones_own_data(run, tiny_data, tmp_path):
    description = Description.of(read_checkpoint(run[1]))
    assert description.classes == ["barge", "building", "truck"]
    assert description.framing == Framing(128, 160, tiled=False)

    flags = ["--data", tiny_data / "scenes" / "val", "--work-dir", tmp_path]
    assert gmiou("test", *run, *flags, "--out", tmp_path / "dump.pkl") == 0

    scores = json.loads((tmp_path / "test" / "metrics.json").read_text())
    assert set(scores["per_class"]) == set(description.classes)
    assert (tmp_path / "dump.pkl").exists()


def test_a_checkpoint_is_tested_without_its_config(run, tiny_data, tmp_path, capsys):
    checkpoint, data = shutil.copy(run[1], tmp_path), tiny_data / "scenes"
    assert gmiou("test", checkpoint, "--data", data) == 0
    assert "trained on" not in capsys.readouterr().out  # though train/ has scenes of these names
    flags = "--data", data / "val", "--out", tmp_path / "with"
    assert gmiou("test", run[0], "--work-dir", tmp_path, checkpoint, *flags) == 0
    alone, with_config = (read_detections(tmp_path / name / "scenes") for name in ("test", "with"))
    assert len(alone) and np.allclose(alone.polygons, with_config.polygons, atol=0.01)

    assert gmiou("test", checkpoint, "--data", data / "train") == 0
    assert "Warning: it was trained on 3 of the 3 scenes" in capsys.readouterr().out
    assert gmiou("test", checkpoint) == 1
    assert "CHECKPOINT --data DIR" in capsys.readouterr().err


def test_testing_without_a_config_calls_nothing_that_a_checkpoint_names(run, tmp_path, capsys):
    checkpoint, made = read_checkpoint(run[1]), tmp_path / "made"
    checkpoint["gmiou"]["model"]["neck"] = dict(type="os.makedirs", name=str(made))
    write_checkpoint(checkpoint, tmp_path / "odd.pth")
    assert gmiou("test", tmp_path / "odd.pth", "--data", tmp_path) == 1
    assert "os.makedirs" in capsys.readouterr().err and not made.exists()


def test_a_config_in_the_work_folder_is_left_as_it_is(run):
    saved = run[1].with_name("config.py")
    before = saved.read_text()
    assert gmiou("test", saved, run[1], "--size", 160) == 0
    assert saved.read_text() == before


def test_an_unlabelled_split_gets_a_submission_and_no_validation(run, tiny_data, tmp_path, capsys):
    data = tmp_path / "unlabelled"
    shutil.copytree(tiny_data / "val" / "images", data / "images")

    assert gmiou("test", *run, "--data", data, "--work-dir", tmp_path, "--out", tmp_path) == 0
    with zipfile.ZipFile(tmp_path / "submission.zip") as archive:
        rows = b"".join(map(archive.read, archive.namelist())).decode().splitlines()
    assert {row.split()[0] for row in rows} == {"scene0000", "scene0001", "scene0002"}

    flags = ["--data", tiny_data / "train", "--val-data", data, "--work-dir", tmp_path / "run"]
    assert gmiou("train", run[0], *flags) == 1
    assert "submission" in capsys.readouterr().err
    assert not list((tmp_path / "run").glob("*.pth"))


def test_tiles_without_their_scenes_labels_ask_for_them(run, tiny_data, tmp_path, capsys):
    for kind in ("images", "annfiles"):
        shutil.copytree(tiny_data / "val" / kind, tmp_path / kind)
    test = ["test", *run, "--data", tmp_path, "--work-dir", tmp_path]
    assert gmiou(*test) == 1
    assert "--labels" in capsys.readouterr().err
    assert gmiou(*test, "--labels", tiny_data / "scenes" / "val" / "labelTxt") == 0


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("train_dataloader.dataset.metainfo.classes=ship", "metainfo.classes is a string"),
        ("model.bbox_head.num_classes=15", "model.bbox_head.num_classes is 15"),
        ("val_dataloader.dataset.metainfo.classes=[a,b,c]", "val_dataloader.dataset.metainfo"),
        ("val_dataloader.dataset.data_root=nowhere", "no data at nowhere"),
        ("fast.graphs=False", "fast has no option graphs"),
        ("model.test_cfg.nms.type=x", "test_cfg.nms.type"),
    ],
)
def test_a_fault_in_the_set_up_gets_one_line(tiny_data, tmp_path, capsys, option, named):
    tiny_config(tiny_data, tmp_path).dump(tmp_path / "config.py")
    assert gmiou("train", tmp_path / "config.py", "--cfg-options", option) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line


def test_missing_data_and_too_few_gpus_say_what_to_do(tiny_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert gmiou("train", "gmiou_retinanet_dcl", "--gpus", 4) == 1
    assert "gmiou split --dota" in capsys.readouterr().err

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert gmiou("train", "gmiou_retinanet_dcl", "--gpus", 4, "--data", tiny_data) == 1
    assert "4 GPUs were asked for and 1 can be seen" in capsys.readouterr().err


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_config_builds_and_validates_on_other_data(name):
    cfg = config.load_config(name)
    if config.window_datasets(cfg):  # whose classes come from the labels
        config.set_classes(cfg, DOTA_CLASSES)
    config.settle_classes(cfg)
    assert cfg.val_dataloader.dataset.data_root != cfg.train_dataloader.dataset.data_root
    if not config.has_our_head(cfg):  # tests/models/test_losses_in_mmrotate.py builds these
        return
    if "dota" in cfg.train_dataloader.dataset.data_root:
        assert cfg.train_dataloader.dataset.metainfo.classes == DOTA_CLASSES
    cfg.model.backbone.init_cfg = None
    if cfg.model.backbone.get("depth", 0) > 50:
        cfg.model.backbone.depth = 50
    assert build_model(cfg.model).bbox_head.num_classes == cfg.model.bbox_head.num_classes
