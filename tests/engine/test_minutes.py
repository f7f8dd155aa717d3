"""`gmiou train --minutes`, on a clock that only steps and validations move."""

import json
import re

import pytest
from mmengine.hooks import Hook

from gmiou_mmrotate import GMIoURunner, cli
from gmiou_mmrotate.dota.synthetic import write_scenes
from gmiou_mmrotate.engine import config, timed_loop
from gmiou_mmrotate.fast.model import FastModel
from tests.jobs import finish, gmiou, start
from tests.tiny import recipe_config


class Clock(Hook):
    """A step takes 3 seconds."""

    def __init__(self):
        self.now, self.rates, self.validations = 0.0, [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.rates.append(runner.optim_wrapper.optimizer.param_groups[0]["lr"])
        self.now += 3

    def after_val_epoch(self, runner, metrics=None):
        self.validations.append(runner.epoch)


@pytest.fixture
def clock(monkeypatch):
    clock, register = Clock(), GMIoURunner.register_hooks
    for module in (cli, timed_loop):
        monkeypatch.setattr(module, "monotonic", lambda: 1000 + clock.now)
    monkeypatch.setattr(
        GMIoURunner, "register_hooks", lambda self, usual, _: register(self, usual, [clock])
    )
    return clock


def config_file(tiny_data, folder, validate=False, **overrides):
    settings = {"train_dataloader.dataset.window": 32, "optim_wrapper.optimizer.lr": 0.01}
    cfg = recipe_config(tiny_data / "scenes", folder / "run", **settings | overrides)
    cfg.param_scheduler = [
        dict(type="LinearLR", start_factor=0.5, by_epoch=False, end=2),
        dict(type="PolyLR", by_epoch=False),
    ]
    config.drop_stages(cfg, *() if validate else ("val", "test"))
    cfg.dump(folder / "config.py")
    return folder / "config.py"


@pytest.mark.parametrize("windows", [12, 4000])
def test_the_whole_schedule_fits_the_time(tiny_data, tmp_path, clock, windows):
    path = config_file(
        tiny_data, tmp_path, **{"train_dataloader.dataset.windows_per_epoch": windows}
    )
    assert gmiou("train", path, "--minutes", 2) == 0
    assert clock.now == 120 and (tmp_path / "run" / "epoch_2.pth").exists()
    assert clock.rates[0] == 0.005 and clock.rates[1] > 0.009
    assert clock.rates[1:] == pytest.approx([0.01 * (1 - n / 39) for n in range(1, 40)], abs=1e-3)


def test_a_resumed_run_takes_the_time_that_is_left(tiny_data, tmp_path, clock):
    settings = {"train_dataloader.dataset.windows_per_epoch": 400, "train_cfg.max_epochs": 3}
    path = config_file(tiny_data, tmp_path, **settings)
    assert gmiou("train", path, "--minutes", 0.75) == 0
    assert json.loads((tmp_path / "run" / "flags.json").read_text())["minutes"] == 0.75
    assert gmiou("train", path, "--resume", tmp_path / "run" / "epoch_1.pth") == 0
    assert clock.now == 45 + 30 and clock.rates[15:] == pytest.approx(clock.rates[5:15])


def test_starting_up_and_all_validations_fit_the_time(tiny_data, tmp_path, clock, monkeypatch):
    def val_step(model, batch, step=FastModel.val_step):
        clock.now += 4  # for each of 3 scenes
        return step(model, batch)

    monkeypatch.setattr(FastModel, "val_step", val_step)
    settings = {"train_cfg.max_epochs": 4, "train_cfg.val_interval": 1}
    assert gmiou("train", config_file(tiny_data, tmp_path, True, **settings), "--minutes", 3) == 0
    # A second validation on the way would bring them to over a tenth of the time.
    assert clock.validations == [1, 4] and clock.now == pytest.approx(180, abs=3)


def test_a_slow_start_leaves_training_half_the_time(tiny_data, tmp_path, clock, warned):
    clock.before_run = lambda runner: setattr(clock, "now", 100)
    assert gmiou("train", config_file(tiny_data, tmp_path), "--minutes", 1) == 0
    assert clock.now == 130 and "will take longer" in warned[0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--minutes", 0], "above 0"),
        (["--minutes", "nan"], "above 0"),
        (["--minutes", 1, "--epochs", 3], "--epochs contradicts --minutes"),
        (["--minutes", 1, "--cfg-options", "train_cfg.type=IterBasedTrainLoop"], "EpochBased"),
        (["--minutes", 1, "--cfg-options", "default_hooks.checkpoint.by_epoch=False"], "by epoch"),
    ],
)
def test_what_cannot_be_timed_is_refused(tiny_data, tmp_path, capsys, flags, cause):
    assert gmiou("train", config_file(tiny_data, tmp_path), *flags) == 1
    assert cause in capsys.readouterr().err


def test_two_ranks_stop_together(tiny_data, tmp_path):
    settings = {"env_cfg.dist_cfg.backend": "gloo", "log_level": "INFO"}
    path, data = config_file(tiny_data, tmp_path, True, **settings), tmp_path / "data"
    write_scenes(data, 6, 96, seed=0)
    output = finish(start("dist_train.sh", path, 2, "--minutes", 0.1, "--data", data))
    assert output.count("1 of its 6 scenes are held out") == output.count("Next: gmiou") == 1
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["scenes"] == 1
    assert re.search(r"time is up, after \d+ steps", output) and "weights differ" not in output
    assert (tmp_path / "run" / "epoch_2.pth").exists()
