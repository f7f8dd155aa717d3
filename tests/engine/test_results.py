"""`best.pth`, `metrics.json` and the history, under validation scores that a test dictates."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from gmiou_mmrotate import DOTASceneMetric
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint
from gmiou_mmrotate.engine import config
from tests.jobs import gmiou
from tests.tiny import recipe_config


@pytest.fixture
def train(tiny_data, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`. Its validations get `scores`; an exception is raised."""
    monkeypatch.chdir(tmp_path)
    settings = {
        "train_dataloader.dataset.window": 32,
        "train_cfg.val_interval": 1,
        "default_hooks.checkpoint.max_keep_ckpts": -1,
        "custom_hooks": [dict(type="EMAHook", ema_type="FusedEMA")],
    }
    recipe_config(tiny_data / "scenes", "run", **settings).dump("config.py")
    due, compute = [], DOTASceneMetric.compute_metrics

    def compute_metrics(metric, results):
        if (score := due.pop(0)) is KeyboardInterrupt:
            raise score
        true = compute(metric, results)
        metric.summary |= {"AP50:95": score, "threshold": score / 2}
        return true | {"AP50:95": score}

    def train(scores, *flags, path="config.py"):
        due[:] = scores
        status = gmiou("train", path, *flags)
        assert not due
        return status

    monkeypatch.setattr(DOTASceneMetric, "compute_metrics", compute_metrics)
    return train


def read(name):
    return json.loads(Path("run", name).read_text())


def assert_best(epoch, score):
    best, same = (read_checkpoint(f"run/{name}.pth") for name in ("best", f"epoch_{epoch}"))
    torch.testing.assert_close(best["state_dict"], same["state_dict"], atol=0, rtol=0)
    assert Description.of(best).threshold == (score and score / 2)
    assert (read("metrics.json")["epoch"], read("metrics.json").get("AP50:95")) == (epoch, score)
    assert not best.keys() & {"optimizer", "ema_state_dict"}


def test_the_best_averaged_weights_are_kept_through_resuming(train):
    assert train([0.2, 0.6, 0.4], "--epochs", 3) == 0
    assert_best(2, 0.6)
    assert train([0.5], "--resume", "--epochs", 4) == 0
    assert_best(2, 0.6)
    assert [row["scores"]["AP50:95"] for row in read("history.json")] == [0.2, 0.6, 0.4, 0.5]
    assert all(row["loss"] > 0 for row in read("history.json"))
    assert train([], "--resume") == 0 and not list(Path("run").glob("before_*"))

    # From an earlier checkpoint, the best one is no longer of this run's past.
    assert train([0.1], "--resume", "run/epoch_1.pth", "--epochs", 2) == 0
    assert_best(2, 0.1)
    assert [row["scores"]["AP50:95"] for row in read("history.json")] == [0.2, 0.1]
    (shelf,) = Path("run").glob("before_*")
    assert Description.of(read_checkpoint(shelf / "best.pth")).threshold == 0.3


def test_a_run_stopped_in_its_last_validation_makes_up_for_it(train):
    assert train([0.2, KeyboardInterrupt]) == 130
    assert_best(1, 0.2)
    assert train([0.3], "--resume") == 0
    assert_best(2, 0.3)


def test_scores_on_other_data_or_on_none_are_not_compared(train, tiny_data):
    shutil.copytree(tiny_data / "scenes" / "val", "fewer", ignore=shutil.ignore_patterns("*0002*"))
    assert train([0.9], "--epochs", 1) == 0
    assert train([0.1], "--resume", "--epochs", 2, "--val-data", "fewer") == 0
    assert_best(2, 0.1)
    assert train([], "--resume", "--epochs", 3, "--no-val") == 0
    assert_best(3, None)
    assert len(list(Path("run").glob("before_*/best.pth"))) == 2


def test_the_docs_early_stopping(train, tiny_data, capsys):
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    Path("patient.py").write_text(re.search(r"```python\n(# patient.py.*?)```", page, re.S)[1])
    flags = "--data", tiny_data / "scenes", "--work-dir", "run", "--batch", 2, "--cfg-options"
    quick = "train_dataloader.dataset.windows_per_epoch=2", "train_dataloader.dataset.window=64"
    scores = [0.5, 0.4, 0.501, 0.3]
    assert train(scores, *flags, *quick, "model.backbone.init_cfg=None", path="patient.py") == 0
    assert "Stopped early at epoch 4" in capsys.readouterr().out
    assert_best(3, 0.501)


def test_epochs_move_what_is_planned_by_epoch():
    paper, rtmdet = map(config.load_config, ("gmiou_retinanet_dcl", "gmiou_rtmdet"))
    config.set_epochs(paper, 40)
    assert (paper.param_scheduler[0].end, paper.param_scheduler[1].milestones) == (500, [22, 32])
    for epochs, span in ((12, (6, 12, 6)), (1, (0, 1, 1))):
        config.set_epochs(rtmdet, epochs)
        cosine = rtmdet.param_scheduler[1]
        assert (cosine.begin, cosine.end, cosine.T_max) == span
    config.set_rate(rtmdet, 0.1)
    assert cosine.eta_min == pytest.approx(0.005)
