"""A config's fault gets one line, and a bug in a user's class its traceback."""

import shutil
from pathlib import Path

import pytest
import torch
from mmdet.models import FPN
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, MODELS, TRANSFORMS

from gmiou_mmrotate.cli import train
from tests.jobs import gmiou, quick_config


@pytest.fixture
def config(tiny_data, tmp_path):
    quick_config(tiny_data, tmp_path / "run").dump(tmp_path / "config.py")
    return tmp_path / "config.py"


def one_line(capsys, *arguments):
    assert gmiou("train", *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("model.bbox_head.loss_bbox.beta=2", ["beta"]),
        ("model.backbone.depth=50", ["neck.lateral_convs.0", "channels"]),
        ("model.backbone.depth=19", ["ResNet", "invalid depth 19"]),
        ("model.neck.type=Absent", ["cannot build Absent", "registry"]),
        ("model.neck.depth=2", ["cannot build mmdet.FPN", "'depth'"]),
        ("optim_wrapper.optimizer.lr=-1", ["AdamW", "learning rate"]),
        ("backbone.depth=18", ["backbone is not a setting"]),
        ("classes=[ship]", ["classes is not a setting"]),
        ("custom_imports.imports=[absent]", ["import absent"]),
        ("log_level", ["KEY=VALUE"]),
        ("train_dataloader.dataset.pipeline.0.type=mmdet.PackDetInputs", ["PackDetInputs"]),
        (
            "train_dataloader.dataset.pipeline.0.with_bbox=False train_dataloader.num_workers=1",
            ["worker process 0", "bboxes"],
        ),
        ("fast.precision=fp32 --amp", ["--amp contradicts"]),
        ("log_level=INFO --gpus 2 --launcher slurm", ["--gpus"]),
    ],
)
def test_a_wrong_setting_gets_one_line(config, capsys, options, named):
    line = one_line(capsys, config, "--cfg-options", *options.split())
    assert all(words in line for words in named), line


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a = 1\nb = dict(\n", ["base.py: SyntaxError", "line 2"]),
        ("a = 1\nb = c\n", ["base.py, line 2: NameError"]),
        ("custom_imports = dict(imports=['absent'])", ["absent", "set `PYTHONPATH`"]),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, capsys, text, named):
    (tmp_path / "base.py").write_text(text)
    (tmp_path / "mine.py").write_text("_base_ = 'base.py'")
    line = one_line(capsys, tmp_path / "mine.py")
    assert all(words in line for words in named), line


@MODELS.register_module(force=True)
class BuggyNeck(FPN):
    def forward(self, maps):
        return torch.nn.functional.pad(maps[0], (1,))


@TRANSFORMS.register_module(force=True)
class BuggyTransform:
    def __init__(self, **options):
        pass

    def __call__(self, results):
        return results["absent"]


@HOOKS.register_module(force=True)
class BuggyHook(Hook):
    def before_train(self, runner):
        len(1)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("model.neck.type=BuggyNeck", RuntimeError),
        ("default_hooks.mine.type=BuggyHook", TypeError),
        (
            "train_dataloader.dataset.pipeline.0.type=BuggyTransform "
            "train_dataloader.num_workers=1",
            KeyError,
        ),
    ],
)
def test_a_bug_in_ones_own_class_keeps_its_traceback(config, options, error):
    with pytest.raises(error):
        gmiou("train", config, "--cfg-options", *options.split())


@HOOKS.register_module(force=True)
class RemoveImages(Hook):
    def after_train_iter(self, runner, **_):
        shutil.rmtree(Path(runner.train_dataloader.dataset.data_root, "images"), ignore_errors=True)


def test_an_image_that_vanishes_from_a_worker_gets_one_line(config, tiny_data, tmp_path, capsys):
    data = shutil.copytree(tiny_data / "train", tmp_path / "data")
    options = ["train_dataloader.num_workers=1", "default_hooks.mine.type=RemoveImages"]
    options += ["train_dataloader.dataset.indices=None", "train_dataloader.batch_size=1"]
    line = one_line(capsys, config, "--data", data, "--cfg-options", *options)
    assert str(data / "images") in line and "Traceback" not in line


@pytest.mark.parametrize(
    ("fast", "gpu", "precision", "wrapper"),
    [
        (True, False, "bf16", None),
        (dict(precision="fp16"), True, "fp16", None),
        (None, True, None, "AmpOptimWrapper"),
    ],
)
def test_amp_is_honoured(monkeypatch, fast, gpu, precision, wrapper):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    cfg = Config(dict(fast=fast, optim_wrapper={}))
    train._mix_precision(cfg)
    assert ((cfg.fast or {}).get("precision"), cfg.optim_wrapper.get("type")) == (
        precision,
        wrapper,
    )


def test_amp_on_the_plain_path_needs_a_gpu(config, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "--amp needs a GPU" in one_line(capsys, config, "--amp", "--cfg-options", "fast=False")
