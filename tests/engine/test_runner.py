import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import Runner

from gmiou_mmrotate import GMIoURunner
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint
from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.errors import GmiouError
from tests.tiny import SIZE, tiny_config, tiny_model

FP32 = {"fast.precision": "fp32"}
SGD = dict(_delete_=True, type="SGD", lr=0.01, momentum=0.9)
EMA = dict(custom_hooks=[dict(type="EMAHook", ema_type="FusedEMA", momentum=0.1)])


def train(data, folder, runner=GMIoURunner, **overrides):
    runner = runner.from_cfg(tiny_config(data, folder, **overrides))
    runner.train()
    return runner


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


@pytest.fixture(scope="module")
def trained(tiny_data, tmp_path_factory):
    return train(tiny_data, tmp_path_factory.mktemp("run"), **{"default_hooks.logger.interval": 2})


def test_a_checkpoint_is_plain_data_that_describes_itself(trained):
    checkpoint = torch.load(Path(trained.work_dir) / "epoch_2.pth", weights_only=True)
    description = Description.of(checkpoint)
    assert checkpoint["gmiou"]["format"] == 2
    assert description.classes == ["building", "truck", "barge"]
    assert description.framing == Framing(SIZE, SIZE, gap=32)
    assert description.model["bbox_head"]["type"] == "GMIoURetinaHead"


def test_the_log_has_every_loss_and_the_score(trained):
    lines = (Path(trained.log_dir) / "vis_data" / "scalars.json").read_text().splitlines()
    first, last = json.loads(lines[0]), json.loads(lines[-1])
    parts = [first[f"loss_{name}"] for name in ("cls", "bbox", "centre", "angle")]
    assert first["loss"] == pytest.approx(sum(parts), rel=1e-4) and first["grad_norm"] > 0
    assert last["dota/mAP"] == last["dota/AP50"]


def test_mmengines_own_runner_resumes_our_checkpoint(trained, tiny_data, tmp_path):
    source = str(Path(trained.work_dir) / "epoch_1.pth")
    runner = train(tiny_data, tmp_path, Runner, resume=True, load_from=source)
    assert runner.iter == trained.iter
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_2.pth"]
    assert runner.optim_wrapper.get_lr() == trained.optim_wrapper.get_lr()


@pytest.mark.parametrize(
    "options",
    [
        FP32,
        {**FP32, **EMA, "optim_wrapper.optimizer": SGD},
        {"fast": False},
        pytest.param({"fast.precision": "fp16"}, marks=pytest.mark.cuda),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tiny_data, tmp_path, exact_cuda, options):
    train(tiny_data, tmp_path, **options)
    unbroken = torch.load(tmp_path / "epoch_2.pth", weights_only=True)
    (tmp_path / "epoch_2.pth").unlink()
    (tmp_path / "last_checkpoint").write_text("")

    train(tiny_data, tmp_path, resume=True, **options)

    resumed = torch.load(tmp_path / "epoch_2.pth", weights_only=True)
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], atol=1e-4, rtol=1e-3)
    assert resumed["optimizer"]["param_groups"] == unbroken["optimizer"]["param_groups"]
    assert resumed["optimizer"].get("loss_scale") == unbroken["optimizer"].get("loss_scale")


def test_the_weight_average_is_what_is_saved(tiny_data, tmp_path):
    runner = train(tiny_data, tmp_path, **EMA)
    name = "bbox_head.retina_cls.weight"
    saved = torch.load(tmp_path / "epoch_2.pth", weights_only=True)
    latest = runner.detector.state_dict()[name].cpu()
    assert torch.equal(saved["ema_state_dict"][f"module.{name}"], latest)
    assert 0 < (saved["state_dict"][name] - latest).abs().max() < 0.01


def test_a_fresh_run_keeps_an_earlier_runs_checkpoints(tiny_data, tmp_path):
    (tmp_path / "epoch_1.pth").write_text("days of work")
    train(tiny_data, tmp_path, **{"default_hooks.checkpoint.max_keep_ckpts": 1})
    assert [path.read_text() for path in tmp_path.glob("before_*/*")] == ["days of work"]
    assert [path.name for path in tmp_path.glob("*.pth")] == ["epoch_2.pth"]


def test_the_rate_scales_with_the_batch(tiny_data, tmp_path):
    runner = train(tiny_data, tmp_path, **{"auto_scale_lr.enable": True})
    stated = runner.cfg.optim_wrapper.optimizer.lr
    assert runner.optim_wrapper.param_groups[0]["initial_lr"] == pytest.approx(stated * 4 / 8)


def test_testing_refuses_weights_of_another_model(trained, tiny_data, tmp_path):
    cfg = tiny_config(tiny_data, tmp_path, **{"model.bbox_head.stacked_convs": 2})
    cfg.load_from = str(Path(trained.work_dir) / "epoch_2.pth")
    with pytest.raises(GmiouError, match=r"cls_convs\.1\.conv\.weight is absent in it"):
        GMIoURunner.from_cfg(cfg).test()


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return np.savetxt, (str(self.path), [1])


def test_an_mmrotate_checkpoint_gives_its_weights_and_runs_nothing(tmp_path):
    state = tiny_model().state_dict()
    extras = dict(log=HistoryBuffer([1.0], [1]), seed=np.int64(3), trap=Toucher(tmp_path / "ran"))
    torch.save(dict(state_dict=state, message_hub=extras), tmp_path / "stock.pth")

    checkpoint = read_checkpoint(tmp_path / "stock.pth")

    assert list(checkpoint) == ["state_dict"]
    torch.testing.assert_close(checkpoint["state_dict"], dict(state))
    assert not (tmp_path / "ran").exists()


def test_a_damaged_or_foreign_file_is_named(trained, tmp_path):
    whole = (Path(trained.work_dir) / "epoch_2.pth").read_bytes()
    path = tmp_path / "model.pth"
    for content in (
        whole[: len(whole) // 2],
        b"",
        b"text",
        pickle.dumps(Toucher(tmp_path / "ran")),
    ):
        path.write_bytes(content)
        with pytest.raises(GmiouError, match=r"model\.pth is truncated"):
            read_checkpoint(path)
    assert not (tmp_path / "ran").exists()
    torch.save({"gmiou": {"format": 3}}, path)
    with pytest.raises(GmiouError, match="format 3: upgrade"):
        read_checkpoint(path)
    torch.save([1, 2], path)
    with pytest.raises(GmiouError, match="no model weights"):
        read_checkpoint(path)
