import os
import shutil
from unittest.mock import Mock

import pytest
from mmengine.hooks import CheckpointHook, Hook

from gmiou_mmrotate import GMIoURunner
from gmiou_mmrotate.checkpoints.format import read_checkpoint
from gmiou_mmrotate.errors import GmiouError
from tests.jobs import gmiou, quick_config
from tests.tiny import tiny_config


def test_a_second_run_is_refused_and_a_test_is_not(tiny_data, tmp_path, capsys):
    path, run = tmp_path / "config.py", tmp_path / "run"
    cfg = tiny_config(tiny_data, run, **{"train_dataloader.dataset.indices": 4})
    cfg.dump(path)

    class Meanwhile(Hook):
        def before_val(self, runner):
            before = sorted(run.rglob("*"))
            for flags in ([], ["--resume"], ["--gpus", 2]):
                assert gmiou("train", path, *flags) == 1
                (line,) = capsys.readouterr().err.splitlines()
                assert f"another gmiou command is writing to {run}" in line
            assert sorted(run.rglob("*")) == before
            with pytest.raises(GmiouError, match="another gmiou command"):
                GMIoURunner.from_cfg(cfg).train()
            assert gmiou("test", path, run / "epoch_2.pth") == 0

    runner = GMIoURunner.from_cfg(cfg)
    runner.register_hook(Meanwhile())
    runner.train()

    assert (run / "test" / "metrics.json").exists()
    assert sorted(path.name for path in run.glob("*.pth")) == ["epoch_1.pth", "epoch_2.pth"]


class Counting(CheckpointHook):
    saves = 0

    def _save_checkpoint(self, runner):
        self.saves += 1
        super()._save_checkpoint(runner)


@pytest.mark.parametrize("kind", [CheckpointHook, "mmengine.CheckpointHook", Counting])
def test_any_checkpoint_hook_keeps_the_old_file_until_the_new_is_whole(
    tiny_data, tmp_path, monkeypatch, kind
):
    cfg = quick_config(tiny_data, tmp_path, **{"train_cfg.max_epochs": 3})
    cfg.default_hooks.checkpoint = dict(type=kind, interval=1, max_keep_ckpts=1)
    runner = GMIoURunner.from_cfg(cfg)
    monkeypatch.setattr(os, "fsync", Mock(side_effect=[None, None, OSError("full")]))

    with pytest.raises(OSError, match="full"):
        runner.train()

    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_2.pth"]
    counted = [hook.saves for hook in runner.hooks if isinstance(hook, Counting)]
    assert counted == [3] * (kind is Counting)


def test_checkpoints_hold_no_path_and_resume_under_other_names_elsewhere(tiny_data, tmp_path):
    def train(epochs, store, **overrides):
        cfg = tiny_config(tiny_data, tmp_path / "run", **overrides)
        cfg.train_cfg.max_epochs, cfg.train_dataloader.dataset.indices = epochs, 4
        saving = dict(out_dir=str(store), filename_tmpl="net-{:02}.pth", max_keep_ckpts=1)
        cfg.default_hooks.checkpoint.update(saving, save_best="dota/mAP", rule="greater")
        GMIoURunner.from_cfg(cfg).train()

    train(1, tmp_path / "first")

    text = str(read_checkpoint(tmp_path / "first" / "run" / "net-01.pth"))
    assert "best_dota_mAP_net-01.pth" in text
    assert str(tmp_path.parent) not in text

    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    train(2, moved, resume=True)
    assert [path.name for path in (moved / "run").glob("net-*")] == ["net-02.pth"]
    assert len(list((moved / "run").glob("best_*"))) == 1
    assert not list((moved / "run").glob("before_*"))


def test_test_data_is_not_validated_on_unasked(tiny_data, tmp_path, capsys):
    data = tmp_path / "data"
    data.mkdir()
    (data / "train").symlink_to(tiny_data / "train")
    (data / "test").symlink_to(tiny_data / "val")
    quick = {"train_dataloader.dataset.indices": 4, "train_cfg.max_epochs": 1}
    tiny_config(**quick).dump(tmp_path / "config.py")

    def validates(folder, *flags):
        job = ["train", tmp_path / "config.py", "--data", data, "--work-dir", folder]
        assert gmiou(*job, *flags) == 0
        return any("dota/mAP" in log.read_text() for log in folder.glob("*/vis_data/scalars.json"))

    assert not validates(tmp_path / "unasked")
    assert "test/ is kept for testing. --val-data" in capsys.readouterr().out
    assert validates(tmp_path / "asked", "--val-data", data / "test")


def test_runs_that_start_in_one_second_keep_their_logs_apart(tiny_data, tmp_path, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "20200101_000000")
    for name in ("first", "second"):
        GMIoURunner.from_cfg(tiny_config(tiny_data, tmp_path / name)).logger.warning(name)
    for name in ("first", "second"):
        assert next((tmp_path / name).glob("*/*.log")).read_text().endswith(f"{name}\n")
