"""Starting the ranks of a job, and joining them."""

import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.parallel import usable_cores


def cores_per_rank(ranks: int | None = None) -> int:
    return max(1, usable_cores() // (ranks or int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def _backend(env_cfg: Mapping[str, Any]) -> str:
    if not torch.cuda.is_available():
        return "gloo"
    return env_cfg.get("dist_cfg", {}).get("backend", "nccl")


def join_ranks(env_cfg: Mapping[str, Any]) -> None:
    """MMEngine's launch needs a GPU a rank. Over gloo, ranks may share one or have none."""
    if distributed.is_initialized() or _backend(env_cfg) != "gloo":
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed.init_process_group("gloo")


@contextmanager
def as_a_rank(launched: bool) -> Iterator[None]:
    """Around one process's share of a job, so that a fault is told once and in one line."""
    try:
        yield
    except GmiouError as error:
        # A loader's worker sends its error inside the text of its traceback.
        raise GmiouError(str(error).rpartition("GmiouError: ")[2].strip()) from error
    except KeyboardInterrupt:
        if launched:
            sys.exit(130)
        raise
    except RuntimeError as error:
        if not (launched and "by peer" in str(error)):
            raise
        raise GmiouError(f"rank {distributed.get_rank()} stops, since another has") from error
    # Over gloo, torch 2.0 deadlocks here. Only from 2.4 does it ask for the call.
    if launched and distributed.is_initialized() and torch.__version__ >= "2.4":
        distributed.destroy_process_group()


def launch(command: Sequence[str], ranks: int, env_cfg: Mapping[str, Any]) -> int:
    """Run `gmiou COMMAND` as `ranks` processes under torchrun, with MMRotate's variables."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    gpus = torch.cuda.device_count()
    if ranks < 1:
        raise GmiouError(f"GPUS must be 1 or more, not {ranks}")
    if _backend(env_cfg) == "nccl" and ranks > gpus:
        raise GmiouError(
            f"{ranks} GPUs were asked for and {gpus} can be seen: ask for {gpus}, with "
            "--auto-scale-lr when training"
        )
    # GPU ranks leave their cores to the loader's workers.
    os.environ.setdefault("OMP_NUM_THREADS", str(1 if gpus else cores_per_rank(ranks)))
    os.environ.setdefault("MKL_NUM_THREADS", os.environ["OMP_NUM_THREADS"])
    # A failing rank has printed its reason, which torchrun's own report would bury.
    logging.disable(logging.ERROR)
    options = [
        f"--nproc_per_node={ranks}",
        f"--nnodes={os.environ.get('NNODES', '1')}",
        f"--node_rank={os.environ.get('NODE_RANK', '0')}",
        f"--master_addr={os.environ.get('MASTER_ADDR', '127.0.0.1')}",
        f"--master_port={os.environ.get('PORT', '29500')}",
    ]
    try:
        run.run(run.parse_args([*options, "-m", "gmiou_mmrotate", *command, "--launcher=pytorch"]))
    except ChildFailedError as failures:
        rank, failure = failures.get_first_failure()
        if failure.exitcode < 0:
            raise GmiouError(f"rank {rank} was killed by {failure.signal_name()}") from None
        print(f"gmiou: the job ended with rank {rank}; the cause is above", file=sys.stderr)
        return failure.exitcode
    except SignalException as stop:
        if stop.sigval == signal.SIGINT:
            raise KeyboardInterrupt from None
        return 128 + stop.sigval
    except RuntimeError as error:
        if "EADDRINUSE" not in str(error):
            raise
        raise GmiouError("the job's port is taken: choose another, as in PORT=29501") from None
    return 0
