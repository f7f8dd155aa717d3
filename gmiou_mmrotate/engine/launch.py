"""Starting the ranks of a job, and joining them."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import torch
from torch import distributed

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.parallel import usable_cores


def cores_per_rank(ranks: int | None = None) -> int:
    return max(1, usable_cores() // (ranks or int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def _share_compile_workers(ranks: int | None = None) -> None:
    # Each rank would start one for every core of the machine, up to 32.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(min(cores_per_rank(ranks), 32)))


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


def _end_with(parent: int) -> None:
    """A killed launcher cannot stop its ranks, so each stops itself and its workers."""
    while os.getppid() == parent:
        time.sleep(0.5)
    rank = psutil.Process()
    for process in (*rank.children(recursive=True), rank):
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def as_a_rank(launched: bool, parent: int | None = None) -> Iterator[None]:
    """Around one process's share of a job. `parent` is the process that called `launch`."""
    if launched:
        _share_compile_workers()
    if parent:
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        if launched:
            sys.exit(130)
        raise
    except RuntimeError as error:
        # gloo has no type for a lost connection.
        if not (launched and "by peer" in str(error)):
            raise
        raise GmiouError(f"rank {distributed.get_rank()} stops, since another has") from error
    # Over gloo, torch 2.0 deadlocks here. Only from 2.4 does it ask for the call.
    if launched and distributed.is_initialized() and torch.__version__ >= "2.4":
        if distributed.get_backend() == "gloo":
            # Its threads need Python to free the last call's tensors, and abort if it has ended.
            distributed.barrier()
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
    _share_compile_workers(ranks)
    # A failing rank has printed its reason, which torchrun's own report would bury.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("torch.distributed"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    address, port = os.environ.get("MASTER_ADDR", "127.0.0.1"), os.environ.get("PORT", "29500")
    options = [
        f"--nproc_per_node={ranks}",
        f"--nnodes={os.environ.get('NNODES', '1')}",
        f"--node_rank={os.environ.get('NODE_RANK', '0')}",
        f"--master_addr={address}",
        f"--master_port={port}",
    ]
    each_rank = [*command, "--launcher=pytorch", f"--parent={os.getpid()}"]
    try:
        run.run(run.parse_args([*options, "-m", "gmiou_mmrotate", *each_rank]))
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
    # torch 2.0 has no such type.
    except getattr(distributed, "DistNetworkError", RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise GmiouError(
            f"the ranks cannot meet at {address}:{port}; if that port is taken, choose another, as "
            f"in PORT=29501 ({cause})"
        ) from None
    return 0
