"""What `train` and `test` share: their flags, and starting on one process or several."""

import argparse
import logging
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from gmiou_mmrotate.cli._stack import import_mmrotate, is_news
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.launch import as_a_rank, launch
from gmiou_mmrotate.errors import GmiouError


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", help="for logs and results (default: work_dirs/CONFIG)")
    parser.add_argument("--size", type=int, help="side of the network's input, in px")
    parser.add_argument("--labels", help="the scenes' labelTxt, for tiles split by MMRotate")
    parser.add_argument(
        "--gpus", type=int, help="start this many ranks; with no GPU, as CPU processes"
    )
    parser.add_argument(
        "--cfg-options", nargs="+", action=DictAction, metavar="KEY=VALUE", help="config overrides"
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def apply_job_arguments(cfg: Config, args: argparse.Namespace, evaluator: str) -> None:
    cfg.launcher = args.launcher
    if args.size is not None:
        config.set_input_size(cfg, args.size)
    cfg.merge_from_dict(args.cfg_options or {})
    default = cfg.get("work_dir") or f"work_dirs/{Path(args.config).stem}"
    cfg.work_dir = args.work_dir or default
    if args.labels:
        if not (metric := config.scene_metric(cfg, evaluator)):
            raise GmiouError(f"--labels needs a config whose {evaluator} is DOTASceneMetric")
        metric["labels"] = args.labels


def run_job(cfg: Config, args: argparse.Namespace, stages: tuple[str, ...]) -> int:
    config.require_data(cfg, stages)
    if args.gpus is not None and args.launcher == "none":
        # Found here, a fault is told once and not by every rank.
        config.settle_classes(cfg)
        Path(cfg.work_dir).mkdir(parents=True, exist_ok=True)
        return launch(args.argv, args.gpus, cfg.get("env_cfg", {}))
    # On a full disk, logging would print a traceback for each line that it cannot write.
    logging.raiseExceptions = False
    with as_a_rank(args.launcher != "none"):
        getattr(build_runner(cfg), args.command)()
    return 0


def build_runner(cfg: Config) -> Any:
    from mmengine.registry import RUNNERS

    import_mmrotate()
    cfg.setdefault("runner_type", "GMIoURunner")
    runner = RUNNERS.build(cfg)
    runner.logger.addFilter(is_news)
    return runner
