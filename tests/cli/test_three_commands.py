"""`gmiou train --data DIR` with no config and no val/, on a terminal, and the commands after it."""

import fcntl
import json
import os
import pty
import shlex
import shutil
import struct
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import pytest
import torch

from gmiou_mmrotate import RandomWindowDataset
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint, write_checkpoint
from gmiou_mmrotate.cli import train
from gmiou_mmrotate.datasets.scenes import fingerprint
from gmiou_mmrotate.dota.synthetic import write_scenes
from tests.jobs import gmiou

DATA, RUN = Path("data", "my ships"), Path("work_dirs", "my ships")
QUICK = (
    *("--batch", 2, "--size", 96, "--cfg-options", "model.backbone.init_cfg=None"),
    *("train_dataloader.dataset.windows_per_epoch=4", "train_dataloader.dataset.window=64"),
)


def on_a_terminal(*arguments):
    """The command's lines, each as it was last drawn."""

    def read():
        chunks = []
        with suppress(OSError):  # which is how Linux tells that the other end is closed
            while chunk := os.read(master, 4096):
                chunks.append(chunk)
        return b"".join(chunks).decode()

    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        text = pool.submit(read)
        with os.fdopen(slave, "w", encoding="utf-8") as terminal:
            patch.setattr(sys, "stdout", terminal)
            assert gmiou(*arguments) == 0
    os.close(master)
    return [line.rstrip().rpartition("\r")[2] for line in text.result().strip().split("\n")]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder, the screen, and the images that training could read."""
    folder, read, start = tmp_path_factory.mktemp("user"), set(), RandomWindowDataset.full_init
    write_scenes(folder / DATA, 12, 96, seed=0)
    shutil.copy(folder / DATA / "images" / "scene0000.png", folder / DATA / "images" / "stray.png")

    def full_init(dataset):
        start(dataset)
        read.update(path.stem for path in dataset._paths)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(torch.cuda, "is_available", lambda: False)
        patch.setattr(RandomWindowDataset, "full_init", full_init)
        screen = on_a_terminal("train", "--data", DATA, "--epochs", 1, "--lr", 0.0002, *QUICK)
    return folder, screen, read


@pytest.fixture
def here(trained, tmp_path, monkeypatch):
    """A copy of that folder, as the current one."""
    monkeypatch.chdir(shutil.copytree(trained[0], tmp_path / "moved"))


def metrics(folder=RUN):
    return json.loads((folder / "metrics.json").read_text())


def test_a_terminal_shows_little_and_the_file_all(trained):
    folder, screen, _ = trained
    assert screen[0] == "Training gmiou_retinanet_small, as there is no GPU." and len(screen) < 16
    assert any(line.startswith("Warning:") and "stray.png" in line for line in screen)
    assert any("100%" in line and "00:00 left" in line for line in screen)
    assert f"AP50 {100 * metrics(folder / RUN)['AP50']:.1f}" in "".join(screen)
    (log,) = (line.removeprefix("Log: ") for line in screen if line.startswith("Log: "))
    for text in ("System environment", "Epoch(val)"):
        assert text in (folder / log).read_text() and text not in "".join(screen)
    assert cv2.imread(str(folder / RUN / "curves.png")).std() > 0


def test_the_flags_reach_the_run(trained):
    checkpoint = read_checkpoint(trained[0] / RUN / "epoch_1.pth", "meta")
    assert checkpoint["meta"]["iter"] == 2
    assert max(group["initial_lr"] for group in checkpoint["optimizer"]["param_groups"]) == 0.0002


def test_the_next_command_runs_as_it_is_printed(trained, here):
    words = shlex.split(trained[1][-1].removeprefix("Next: gmiou"))
    assert Path(words[2]).stem in metrics()["held_out"]
    assert gmiou(*words) == 0 and Path("found").is_dir()


def test_only_held_out_scenes_are_scored_in_training_and_in_testing(trained, here, capsys):
    held_out = set(metrics()["held_out"])
    assert held_out == {f"scene{index:04}" for index in range(12)} - trained[2] != set()
    rows = [(DATA / "labelTxt" / f"{name}.txt").read_text().splitlines() for name in held_out]
    assert sum(each["objects"] for each in metrics()["per_class"].values()) == sum(map(len, rows))

    screen = "\n".join(on_a_terminal("test", RUN / "best.pth", "--data", DATA))
    assert f"Leaving out {12 - len(held_out)} of the 12 scenes" in screen and "barge" in screen
    assert metrics(RUN / "test")["per_class"] == metrics()["per_class"]
    assert gmiou("test", RUN / "best.pth", "--data", DATA, "--all-scenes") == 0
    assert metrics(RUN / "test")["scenes"] == 12 and "too good" in capsys.readouterr().out


def test_a_resumed_run_holds_out_the_same_scenes_of_a_grown_folder(here, capsys):
    before = metrics()["held_out"]
    for kind, suffix in (("images", "png"), ("labelTxt", "txt")):
        for index in range(30):
            shutil.copy(DATA / kind / f"scene0000.{suffix}", DATA / kind / f"new{index}.{suffix}")
    assert gmiou("train", "--data", DATA, "--resume", "--epochs", 2) == 0
    assert read_checkpoint(RUN / "epoch_2.pth", "meta")["meta"]["held_out"] == before
    assert "System environment" in capsys.readouterr().out  # as this is no terminal
    assert gmiou("train", "--resume", RUN / "epoch_2.pth", "--weights", RUN / "best.pth") == 1
    assert "drop --weights" in capsys.readouterr().err


def test_weights_of_other_classes_start_a_run_in_their_own_folder(here):
    for path in (DATA / "labelTxt").iterdir():
        path.write_text(path.read_text().replace("barge", "boat"))
    old = read_checkpoint(RUN / "best.pth")["state_dict"]
    flags = "--weights", RUN / "best.pth", "--no-val", "--lr", 1e-12, "--epochs", 1
    assert gmiou("train", "--data", DATA, *flags, *QUICK) == 0

    new = read_checkpoint(RUN / "best.pth")
    assert "boat" in Description.of(new).classes and len(new["meta"]["trained_on"]) == 12
    weights = [name for name in old if name.endswith("weight")]
    fresh = [n for n in weights if not torch.allclose(old[n], new["state_dict"][n], atol=1e-6)]
    assert fresh == ["bbox_head.retina_cls.weight"]
    (shelf,) = RUN.glob("before_*")
    assert (shelf / "best.pth").exists() and (shelf / "epoch_1.pth").exists()
    assert "AP50" in metrics(shelf) and "AP50" not in metrics()


def test_weights_that_have_seen_the_held_out_scenes_get_a_warning(here, monkeypatch, capsys):
    monkeypatch.setattr(train, "run_job", lambda *_: 0)
    checkpoint = read_checkpoint(RUN / "best.pth")
    checkpoint["meta"]["trained_on"] = list(map(fingerprint, (DATA / "images").iterdir()))
    write_checkpoint(checkpoint, Path("all.pth"))
    for weights, warns in ((RUN / "best.pth", False), ("all.pth", True)):
        assert gmiou("train", "--data", DATA, "--weights", weights) == 0
        assert ("too good" in capsys.readouterr().out) == warns


def test_weights_of_another_model_are_refused(here, capsys):
    flags = "--data", DATA, "--weights", RUN / "best.pth"
    assert gmiou("train", "gmiou_retinanet_demo", *flags) == 1
    assert "name the config that it was trained with" in capsys.readouterr().err


def test_a_gpu_gets_the_tuned_config_unless_the_weights_differ(here, monkeypatch):
    started = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(train, "run_job", lambda cfg, *_: started.append(Path(cfg.filename).stem))
    assert gmiou("train", "--data", DATA) == 0
    assert gmiou("train", "--data", DATA, "--weights", RUN / "best.pth") == 0
    assert started == ["gmiou_retinanet_tuned", "gmiou_retinanet_small"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--epochs 0", "--epochs must be"),
        ("--batch -1", "--batch must be"),
        ("--lr nan", "--lr must be"),
        ("--lr 1 --cfg-options optim_wrapper.optimizer.lr=2", "--lr contradicts"),
        ("--no-val --val-data x", "--no-val contradicts --val-data"),
        ("--weights absent.pth", "absent.pth"),
        ("--batch 5000", "does not fill one batch"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(trained, tmp_path, capsys, flags, cause):
    job = "gmiou_retinanet_demo", "--data", trained[0] / DATA, "--work-dir", tmp_path
    assert gmiou("train", *job, *flags.split()) == 1
    assert cause in capsys.readouterr().err
