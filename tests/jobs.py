"""Starting the launch scripts as a user does."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.engine.config import drop_stages
from tests.tiny import tiny_config

TOOLS = Path(__file__).parents[1] / "tools"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def start(script, *arguments, **variables):
    # Convolutions in full float32, so that two ways of training can be compared.
    env = dict(os.environ, PYTHON=sys.executable, PORT=free_port(), NVIDIA_TF32_OVERRIDE="0")
    return subprocess.Popen(
        [TOOLS / script, *map(str, arguments)],
        env={**env, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    """The output of a process that ends, with that status, and does not hang."""
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.terminate()
    assert process.returncode == status, output
    return output


def gmiou(*arguments):
    """Run a command in this process, and return its exit status."""
    return main(list(map(str, arguments)))


def quick_config(data, folder, **overrides):
    """Epochs of two steps, and no validation."""
    settings = {
        "train_dataloader.dataset.indices": 4,
        "train_dataloader.batch_size": 2,
        "fast.precision": "fp32",
    }
    cfg = tiny_config(data, folder, **settings)
    cfg.merge_from_dict(overrides)
    drop_stages(cfg, "val", "test")
    return cfg
