"""A resumed run has the checkpoint's state, the config's settings and the first command's flags."""

import json
import math
import shutil

import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.hooks import Hook

from gmiou_mmrotate import GMIoURunner
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.errors import GmiouError
from tests.jobs import gmiou, quick_config
from tests.tiny import tiny_config

SGD = dict(_delete_=True, type="SGD", lr=0.01, momentum=0.9, weight_decay=0.001)
COSINE = {
    "optim_wrapper.optimizer": SGD,
    "param_scheduler": [dict(type="CosineAnnealingLR", convert_to_iter_based=True)],
    "auto_scale_lr": dict(enable=True, base_batch_size=2),
}


class Watch(Hook):
    """Notes each step's rate, and a draw such as dropout makes."""

    def __init__(self):
        self.rates, self.draws = [], []

    def before_train_iter(self, runner, **_):
        self.rates.append(runner.optim_wrapper.param_groups[0]["lr"])
        self.draws.append(torch.rand(()).item())


def train(cfg, resume=None):
    if resume:
        cfg.resume, cfg.load_from = True, str(resume)
    runner, watch = GMIoURunner.from_cfg(cfg), Watch()
    runner.register_hook(watch)
    runner.train()
    return runner, watch


@pytest.fixture(scope="module")
def finished(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cosine")
    train(quick_config(tiny_data, folder, **COSINE))
    return folder


@pytest.mark.parametrize(
    ("changes", "rate", "epoch_length"),
    [
        (
            {"optim_wrapper.optimizer.lr": 0.0001, "optim_wrapper.optimizer.weight_decay": 0.1},
            0.0001,
            2,
        ),
        ({"train_dataloader.batch_size": 1, "fast": False}, 0.005, 4),
        ({"train_dataloader.batch_size": 4}, 0.02, 1),
    ],
)
def test_a_finished_run_goes_on_under_the_new_config(
    finished, tiny_data, tmp_path, changes, rate, epoch_length
):
    cfg = quick_config(tiny_data, tmp_path, **COSINE)
    cfg.merge_from_dict({**changes, "train_cfg.max_epochs": 4})

    runner, watch = train(cfg, finished / "epoch_2.pth")

    total = 4 * epoch_length
    cosine = [
        rate * (1 + math.cos(math.pi * step / total)) / 2 for step in range(total // 2, total)
    ]
    assert watch.rates == pytest.approx(cosine)
    (group,) = runner.optim_wrapper.param_groups
    assert group["weight_decay"] == cfg.optim_wrapper.optimizer.weight_decay


def test_a_plateau_keeps_its_cuts_under_a_new_rate(tiny_data, tmp_path):
    def plateau(rate, epochs):
        # So high a threshold that only the first score counts as a gain.
        options = dict(monitor="dota/mAP", rule="greater", threshold=9, threshold_rule="abs")
        changes = {"optim_wrapper.optimizer.lr": rate, "train_cfg.max_epochs": epochs}
        cfg = tiny_config(tiny_data, tmp_path, **changes, **{"train_cfg.val_interval": 1})
        cfg.train_dataloader.dataset.indices = 4
        cfg.param_scheduler = [dict(type="ReduceOnPlateauLR", patience=0, factor=0.5, **options)]
        return cfg

    assert train(plateau(0.004, 3))[1].rates == [0.004, 0.004, 0.002]
    assert train(plateau(0.001, 5), tmp_path / "epoch_3.pth")[1].rates == [0.0005, 0.00025]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (dict(optimizer=dict(type="AdamW")), "another optimiser than AdamW"),
        (dict(paramwise_cfg=dict(norm_decay_mult=0)), "other parameter groups"),
    ],
)
def test_an_optimiser_that_cannot_take_the_state_is_refused(
    finished, tiny_data, tmp_path, change, named
):
    cfg = quick_config(tiny_data, tmp_path, **COSINE)
    cfg.optim_wrapper = {**cfg.optim_wrapper, **change}
    with pytest.raises(GmiouError, match=named):
        train(cfg, finished / "epoch_1.pth")


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU adds in no fixed order")
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (2, True)])
def test_with_flips_and_no_seed_a_resumed_run_is_the_unbroken_one(
    tiny_data, tmp_path, workers, persistent
):
    cfg = quick_config(tiny_data, tmp_path / "unbroken", randomness=dict(seed=None))
    cfg.train_dataloader.update(num_workers=workers, persistent_workers=persistent)
    unbroken, first = train(cfg)
    cfg.work_dir = str(tmp_path / "resumed")

    resumed, second = train(cfg, tmp_path / "unbroken" / "epoch_1.pth")

    states = (runner.detector.state_dict() for runner in (resumed, unbroken))
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert second.draws == first.draws[2:] and len(set(first.draws)) == 4


class Noise(Hook):
    def __init__(self):
        self.draws = []

    def before_train_iter(self, runner, data_batch, **_):
        self.draws += [sample.draw for sample in data_batch["data_samples"]]


def test_augmentation_differs_between_epochs_and_not_with_the_workers(tiny_data, tmp_path):
    def draws(workers):
        cfg = quick_config(tiny_data, tmp_path, fast=False)
        cfg.train_dataloader.num_workers = workers
        cfg.train_dataloader.dataset.pipeline.append(add_draw)
        runner, noise = GMIoURunner.from_cfg(cfg), Noise()
        runner.register_hook(noise)
        runner.train()
        return noise.draws

    def add_draw(item):
        item["data_samples"].draw = torch.rand(()).item()
        return item

    alone = draws(0)
    assert len(set(alone)) == 8 and draws(2) == alone


def test_a_checkpoint_of_format_1_resumes(real_data, tmp_path):
    released = real_data / "released" / "599aab3"
    old = torch.load(released / "epoch_5.pth", weights_only=True)
    cfg = quick_config(released, tmp_path, **{"train_cfg.max_epochs": 6})
    cfg.model = ConfigDict(old["gmiou"]["model"])
    config.set_data(cfg, "train", released / "split")
    config.set_classes(cfg, old["gmiou"]["classes"])
    config.set_input_size(cfg, old["gmiou"]["input_size"])
    cfg.optim_wrapper.optimizer = dict(type="AdamW", lr=1e-4)
    cfg.param_scheduler = None

    train(cfg, released / "epoch_5.pth")

    new = read_checkpoint(tmp_path / "epoch_6.pth")
    assert new["optimizer"]["state"][0]["step"] == old["optimizer"]["state"][0]["step"] + 2
    name = "bbox_head.retina_cls.weight"
    assert 0 < (new["state_dict"][name] - old["state_dict"][name]).abs().max() < 0.001


@pytest.fixture(scope="module")
def flagged(tiny_data, tmp_path_factory):
    """One epoch of a config that knows nothing of the data, started from the data's folder."""
    folder = tmp_path_factory.mktemp("flags")
    tiny_config(**{"train_dataloader.dataset.indices": 4}).dump(folder / "config.py")
    options = ["train_cfg.max_epochs=1", "optim_wrapper.optimizer.betas=(0.8,0.9)"]
    flags = [
        *("--data", "train", "--val-data", "val", "--labels", "scenes/val/labelTxt", "--size", 128),
        *("--auto-scale-lr", "--cfg-options", *options, "--cfg-options", "param_scheduler=None"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tiny_data)
        assert gmiou("train", folder / "config.py", "--work-dir", folder / "run", *flags) == 0
    return folder


def settings(checkpoint):
    checkpoint = read_checkpoint(checkpoint)
    (group,) = checkpoint["optimizer"]["param_groups"]
    return Description.of(checkpoint).framing.input_size, group["betas"], group["lr"]


def test_resuming_needs_no_flag_again_and_a_new_one_wins(flagged, tmp_path, capsys):
    run = shutil.copytree(flagged / "run", tmp_path / "run")
    resume = ["train", flagged / "config.py", "--work-dir", run, "--resume", "--cfg-options"]
    first = settings(run / "epoch_1.pth")
    assert first[:2] == (128, (0.8, 0.9))

    assert gmiou(*resume, "train_cfg.max_epoch=2") == 1  # and is not remembered
    assert gmiou(*resume, "train_cfg.max_epochs=2") == 0
    assert settings(run / "epoch_2.pth") == first
    saved = config.load_config(str(run / "config.py"))
    assert saved.val_evaluator.labels.endswith("scenes/val/labelTxt")

    assert gmiou(*resume, "train_cfg.max_epochs=3", "auto_scale_lr.enable=False", "--size=96") == 0
    assert settings(run / "epoch_3.pth") == (96, (0.8, 0.9), 2 * first[2])
    assert f"From {run / 'flags.json'}: data=" in capsys.readouterr().out


def test_a_named_checkpoint_brings_its_flags_and_displaces_another_run(flagged, tmp_path):
    (tmp_path / "epoch_1.pth").write_text("another run")
    source, options = flagged / "run" / "epoch_1.pth", ["--cfg-options", "train_cfg.max_epochs=2"]

    job = ["train", flagged / "config.py", "--work-dir", tmp_path, "--resume", source]
    assert gmiou(*job, *options) == 0

    assert settings(tmp_path / "epoch_2.pth") == settings(source)
    assert [path.read_text() for path in tmp_path.glob("before_*/*.pth")] == ["another run"]


def test_a_checkpoint_with_no_flags_beside_it_gives_its_size(flagged, tiny_data, tmp_path):
    shutil.copy(flagged / "run" / "epoch_1.pth", tmp_path)
    job = ["train", flagged / "config.py", "--work-dir", tmp_path, "--resume"]
    assert gmiou(*job, "--data", tiny_data / "train") == 0
    assert settings(tmp_path / "epoch_2.pth")[0] == 128


@pytest.mark.parametrize("text", ["", "[]", '{"size": "big"}', json.dumps({"launcher": "mpi"})])
def test_damaged_flags_are_named(flagged, tmp_path, capsys, text):
    (tmp_path / "flags.json").write_text(text)
    assert gmiou("train", flagged / "config.py", "--work-dir", tmp_path, "--resume") == 1
    assert "flags.json is damaged" in capsys.readouterr().err


def test_with_no_checkpoint_a_run_starts_afresh_from_its_usual_weights(
    finished, tiny_data, tmp_path, capsys
):
    start = finished / "epoch_2.pth"
    still = {"load_from": str(start), "optim_wrapper.optimizer.lr": 0.0}
    quick_config(tiny_data, tmp_path / "run", **still).dump(tmp_path / "afresh.py")

    assert gmiou("train", tmp_path / "afresh.py", "--resume") == 0

    assert "has no checkpoint to resume from: starting afresh" in capsys.readouterr().out
    name = "bbox_head.retina_cls.weight"
    ours, theirs = (read_checkpoint(path) for path in (tmp_path / "run" / "epoch_1.pth", start))
    assert torch.equal(ours["state_dict"][name], theirs["state_dict"][name])
