"""Two ranks, through the shell scripts. With a GPU they share it, over gloo."""

import json
import shutil
import signal
import socket
import time

import numpy as np
import psutil
import pytest
import torch
from mmengine.config import Config

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.labels import Labels, format_labels
from gmiou_mmrotate.parallel import usable_cores
from tests.jobs import finish, free_port, start
from tests.tiny import tiny_config, tiny_model


@pytest.fixture(scope="module")
def config(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks") / "två ranks"
    folder.mkdir()
    options = {
        "env_cfg.dist_cfg.backend": "gloo",
        "fast.precision": "fp32",
        "train_dataloader.batch_size": 2,
        "train_cfg.max_epochs": 3,
        "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.002, momentum=0.9),
    }
    cfg = tiny_config(tiny_data, folder, **options)
    cfg.param_scheduler = [dict(type="MultiStepLR", milestones=[2], gamma=0.1)]
    # One seed gives the two paths different weights, since their memory layouts differ.
    cfg.load_from = str(folder / "start.pth")
    torch.save(tiny_model().state_dict(), cfg.load_from)
    cfg.dump(folder / "config.py")
    return folder / "config.py"


@pytest.fixture(scope="module")
def checkpoint(config):
    """Trained on the fast path by two launches of one rank, joined over loopback."""
    job, folder = dict(NNODES="2", PORT=free_port()), config.parent / "fast"
    nodes = [
        start("dist_train.sh", config, 1, "--work-dir", folder, NODE_RANK=rank, **job)
        for rank in "01"
    ]
    for node in nodes:
        finish(node)
    return folder / "epoch_3.pth"


def weights(checkpoint):
    state = torch.load(checkpoint, weights_only=True)["state_dict"]
    return torch.cat([v.flatten() for k, v in state.items() if k.endswith(("weight", "bias"))])


def test_two_fast_ranks_train_as_distributed_data_parallel_does(config, checkpoint):
    folder = config.parent / "plain"
    finish(start("dist_train.sh", config, 2, "--work-dir", folder, "--cfg-options", "fast=False"))
    plain = weights(folder / "epoch_3.pth")
    moved = (plain - weights(folder / "epoch_1.pth")).norm()
    assert (weights(checkpoint) - plain).norm() < 0.02 * moved


def test_two_ranks_one_process_and_eval_give_one_score(config, checkpoint, exact_cuda):
    folder, test = config.parent, ["test", str(config), str(checkpoint)]
    assert main([*test, "--out", str(folder / "first")]) == 0
    # So brief a training finds nothing real, so some of what it does find serves as labels.
    found, labels = read_detections(folder / "first" / "scenes"), folder / "labels"
    labels.mkdir()
    for index, name in enumerate(found.images):
        chosen = found.select(np.flatnonzero(found.image_ids == index)[::3])
        names = [found.classes[class_id] for class_id in chosen.class_ids]
        text = format_labels(Labels(chosen.polygons, names, np.zeros(len(names))))
        (labels / f"{name}.txt").write_text(text)
    against = ["--labels", str(labels)]

    finish(start("dist_test.sh", config, checkpoint, 2, *against, "--out", folder / "two"))
    assert main([*test, *against, "--out", str(folder / "one")]) == 0
    again = ["eval", str(folder / "two" / "tiles"), *against]
    assert main([*again, "--json", str(folder / "metrics.json")]) == 0

    files = (folder / run / "metrics.json" for run in ("one", "two", ""))
    one, two, saved = (json.loads(path.read_text()) for path in files)
    assert 0 < one["AP50"] < 1
    for key in ("AP50", "AP50:95"):
        assert two[key] == pytest.approx(one[key], rel=1e-3)
        assert saved[key] == pytest.approx(two[key], rel=1e-3)


def test_one_rank_failing_ends_the_job_and_says_why(config, tiny_data, tmp_path):
    shutil.copytree(tiny_data / "train", tmp_path / "data" / "train")
    broken = next((tmp_path / "data" / "train" / "images").iterdir())
    broken.write_bytes(broken.read_bytes()[:200])
    options = ["--data", tmp_path / "data", "--work-dir", tmp_path / "run"]
    workers = ["--cfg-options", "train_dataloader.num_workers=1"]

    output = finish(start("dist_train.sh", config, 2, *options, *workers), status=1)

    assert f"gmiou: {broken}" in output and "Traceback" not in output


def test_ctrl_c_gives_one_line_and_no_half_written_file(config, tmp_path):
    options = [
        "--work-dir",
        tmp_path,
        "--cfg-options",
        "train_cfg.max_epochs=1000",
        "log_level=INFO",
    ]
    job = start("dist_train.sh", config, 1, *options, PYTHONUNBUFFERED="1")
    assert any("Saving checkpoint at 2" in line for line in job.stdout)
    job.send_signal(signal.SIGINT)

    output = finish(job, status=130)

    assert output.count("gmiou: interrupted") == 1 and "Traceback" not in output
    assert not list(tmp_path.glob(".*"))
    assert len(weights(max(tmp_path.glob("*.pth"))))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_job_leaves_no_process_and_resumes_as_if_unbroken(config, tmp_path):
    options = [
        *("train_cfg.max_epochs=1000", "train_cfg.val_interval=1000", "randomness.seed=None"),
        *("train_dataloader.num_workers=1", "train_dataloader.persistent_workers=True"),
        *("default_hooks.checkpoint.max_keep_ckpts=-1", "log_level=INFO"),
    ]
    run = ["--work-dir", tmp_path, "--cfg-options"]
    job = start("dist_train.sh", config, 2, *run, *options, PYTHONUNBUFFERED="1")
    try:
        assert any("Saving checkpoint at 3" in line for line in job.stdout)
        ranks = psutil.Process(job.pid).children()
        workers = [worker for rank in ranks for worker in rank.children()]
        assert len(ranks) == 2 and len(workers) >= 2
        compilers = {int(rank.environ()["TORCHINDUCTOR_COMPILE_THREADS"]) for rank in ranks}
        assert max(compilers) <= max(1, usable_cores() // 2)
    finally:
        job.kill()
    deadline = time.monotonic() + 60
    while (left := list(filter(alive, ranks + workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for process in left:
        process.kill()
    assert not left
    finish(job, status=-signal.SIGKILL)

    unbroken, first = weights(tmp_path / "epoch_2.pth"), tmp_path / "epoch_1.pth"
    finish(start("dist_train.sh", config, 2, "--resume", first, *run, "train_cfg.max_epochs=2"))

    assert list(tmp_path.glob("before_*/epoch_2.pth"))
    rounding = 1e-4 * torch.cuda.is_available()
    torch.testing.assert_close(weights(tmp_path / "epoch_2.pth"), unbroken, atol=rounding, rtol=0)


def test_a_port_that_is_taken_gets_one_line(config, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        output = finish(start("dist_train.sh", config, 2, "--work-dir", tmp_path, PORT=port), 1)
    assert "choose another" in output and "Traceback" not in output


ASTRAY = """
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from gmiou_mmrotate.fast.network import Network


@HOOKS.register_module()
class Astray(Hook):
    def before_train_iter(self, runner, **_):
        if runner.rank and runner.iter == 1:
            Network.__call__ = None
            runner.detector.neck.fpn_convs[0].conv.weight.data[0, 1, 2, 0] += 1

    def after_train(self, runner):
        weights = torch.cat([p.detach().flatten() for p in runner.model.parameters()])
        torch.save(weights.cpu(), f"{runner.work_dir}/rank{runner.rank}.pt")
"""


def test_ranks_on_different_tiers_and_with_different_weights_end_equal(config, tmp_path):
    (tmp_path / "astray.py").write_text(ASTRAY)
    settings = Config.fromfile(config)
    settings.custom_imports.imports = ["gmiou_mmrotate", "astray"]
    settings.update(custom_hooks=[dict(type="Astray")], fast=dict(precision="bf16", graph=False))
    settings.train_cfg.max_epochs, settings.train_dataloader.dataset.indices = 2, 8
    settings.dump(tmp_path / "mine.py")

    command = "dist_train.sh", tmp_path / "mine.py", 2, "--work-dir", tmp_path / "run"
    output = finish(start(*command, PYTHONPATH=str(tmp_path)))

    assert output.count("Rank 1: Training step goes from the eager tier to the plain one") == 1
    assert "The ranks' weights differ at iteration 2" in output
    assert torch.equal(*(torch.load(tmp_path / "run" / f"rank{rank}.pt") for rank in (0, 1)))
