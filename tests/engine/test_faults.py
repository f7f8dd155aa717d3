import errno
import math
import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from mmengine.hooks import Hook

from gmiou_mmrotate import GMIoURunner
from gmiou_mmrotate.checkpoints.format import read_checkpoint
from gmiou_mmrotate.cli import main
from gmiou_mmrotate.errors import GmiouError
from tests.tiny import tiny_config

KEEP_ONE = {"default_hooks.checkpoint.max_keep_ckpts": 1}
# fp16 for its loss scale.
FP16 = {"fast.precision": "fp16"}


# A checkpoint passes `os.fsync` while it is still written aside.
KILLED_IN_SECOND_SAVE = """
import os, signal, sys
from gmiou_mmrotate.cli import main
saves = iter([0, signal.SIGKILL])
os.fsync = lambda descriptor: os.kill(os.getpid(), next(saves))
main(sys.argv[1:])
"""


def test_a_run_killed_while_saving_resumes_from_the_last_whole_checkpoint(
    tiny_data, tmp_path, exact_cuda
):
    cfg = tiny_config(tiny_data, tmp_path, **KEEP_ONE, **FP16)
    cfg.train_dataloader.dataset.indices = 8
    cfg.dump(tmp_path / "config.py")
    train = ["train", str(tmp_path / "config.py"), "--work-dir"]
    killed = [*train, str(tmp_path / "killed")]

    child = subprocess.run([sys.executable, "-c", KILLED_IN_SECOND_SAVE, *killed], check=False)
    assert child.returncode == -signal.SIGKILL
    assert [path.name for path in (tmp_path / "killed").glob("*.pth")] == ["epoch_1.pth"]
    assert main([*killed, "--resume"]) == main([*train, str(tmp_path / "unbroken")]) == 0

    resumed, unbroken = (
        read_checkpoint(tmp_path / f / "epoch_2.pth") for f in ("killed", "unbroken")
    )
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], atol=1e-3, rtol=0.01)
    assert resumed["optimizer"]["loss_scale"] == unbroken["optimizer"]["loss_scale"]
    assert resumed["optimizer"]["param_groups"] == unbroken["optimizer"]["param_groups"]
    assert not list((tmp_path / "killed").glob(".*"))


class PoisonSecondEpoch(Hook):
    def before_train_epoch(self, runner):
        if runner.epoch == 1:
            runner.detector.bbox_head.loss_cls.loss_weight = math.nan


@pytest.mark.parametrize("fast", [dict(graph=False), False])
def test_a_loss_that_stays_non_finite_stops_the_run(tiny_data, tmp_path, fast):
    cfg = tiny_config(tiny_data, tmp_path, fast=fast, **KEEP_ONE)
    cfg.train_dataloader.batch_size = 1
    cfg.train_dataloader.dataset = dict(
        type="RepeatDataset", times=2, dataset=cfg.train_dataloader.dataset
    )
    runner = GMIoURunner.from_cfg(cfg)
    runner.register_hook(PoisonSecondEpoch())

    with pytest.raises(GmiouError, match=r"not finite 20 updates in a row, on \S+scene000\S+\.png"):
        runner.train()

    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_1.pth"]
    state = read_checkpoint(tmp_path / "epoch_1.pth")["state_dict"]
    assert all(weights.isfinite().all() for weights in state.values())


def test_weights_that_are_not_finite_never_replace_a_checkpoint(tiny_data, tmp_path):
    runner = GMIoURunner.from_cfg(tiny_config(tiny_data, tmp_path, fast=False, **KEEP_ONE))
    runner.register_hook(PoisonSecondEpoch())
    with pytest.raises(GmiouError, match=r"epoch_2\.pth was not written"):
        runner.train()
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_1.pth"]


def test_a_full_disk_gives_one_line_and_keeps_the_last_checkpoint(
    tiny_data, tmp_path, monkeypatch, capsys
):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    tiny_config(tiny_data, tmp_path / "run", **KEEP_ONE).dump(tmp_path / "config.py")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None, full]))

    assert main(["train", str(tmp_path / "config.py")]) == 1

    lost = tmp_path / "run" / "epoch_2.pth"
    assert capsys.readouterr().err == f"gmiou: {lost}: No space left on device\n"
    assert [path.name for path in lost.parent.glob("*.pth*")] == ["epoch_1.pth"]


def test_a_read_only_work_folder_gives_one_line(tiny_data, tmp_path, monkeypatch, capsys):
    def refuse(path, *args):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)

    tiny_config(tiny_data, tmp_path / "run").dump(tmp_path / "config.py")
    with monkeypatch.context() as patch:
        # Permissions would not stop root, who runs these tests in a container.
        patch.setattr(os, "makedirs", lambda path, **options: refuse(path))
        assert main(["train", str(tmp_path / "config.py")]) == 1
    assert capsys.readouterr().err == f"gmiou: {tmp_path / 'run'}: Read-only file system\n"
