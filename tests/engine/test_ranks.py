"""Two ranks, through the shell scripts. With a GPU they share it, over gloo."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gmiou_mmrotate.cli import main
from tests.tiny import tiny_config

TOOLS = Path(__file__).parents[2] / "tools"


def script(name, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Convolutions in full float32, so that two ways of training can be compared.
    env = {**os.environ, "PYTHON": sys.executable, "PORT": str(port), "NVIDIA_TF32_OVERRIDE": "0"}
    command = [TOOLS / name, *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def job(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("två ranks")
    options = {
        "env_cfg.dist_cfg.backend": "gloo",
        "fast.precision": "fp32",
        "train_dataloader.batch_size": 2,
        "train_cfg.max_epochs": 3,
        "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.002, momentum=0.9),
    }
    cfg = tiny_config(tiny_data, folder, **options)
    cfg.param_scheduler = [dict(type="MultiStepLR", milestones=[2], gamma=0.1)]
    cfg.dump(folder / "config.py")
    script("dist_train.sh", folder / "config.py", 2, "--work-dir", folder / "fast")
    return folder


def test_two_fast_ranks_train_as_distributed_data_parallel_does(job):
    options = ["--work-dir", job / "plain", "--amp"][: 2 if torch.cuda.is_available() else 3]
    script("dist_train.sh", job / "config.py", 2, *options, "--cfg-options", "fast=False")

    def weights(run, epoch):
        state = torch.load(job / run / f"epoch_{epoch}.pth", weights_only=True)["state_dict"]
        return torch.cat([v.flatten() for k, v in state.items() if k.endswith(("weight", "bias"))])

    moved = (weights("plain", 3) - weights("plain", 1)).norm()
    assert (weights("fast", 3) - weights("plain", 3)).norm() < 0.02 * moved


def test_two_ranks_one_process_and_eval_give_one_score(job, tiny_data, exact_cuda):
    arguments = [job / "config.py", job / "fast" / "epoch_3.pth"]
    script("dist_test.sh", *arguments, 2, "--out", job / "two")
    assert main(["test", *map(str, arguments), "--out", str(job / "one")]) == 0
    labels = tiny_data / "scenes" / "val" / "labelTxt"
    again = ["eval", str(job / "two" / "tiles"), "--labels", str(labels)]
    assert main([*again, "--json", str(job / "metrics.json")]) == 0

    one, two, saved = (
        json.loads((job / f / "metrics.json").read_text()) for f in ("one", "two", "")
    )
    assert one["AP50"] > 0
    for key in ("AP50", "AP50:95"):
        assert two[key] == pytest.approx(one[key], rel=1e-3)
        assert saved[key] == pytest.approx(two[key], rel=1e-3)
