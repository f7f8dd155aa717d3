"""`gmiou train`"""

import argparse
from pathlib import Path

import torch
from mmengine.config import Config

from gmiou_mmrotate.cli._jobs import add_job_arguments, apply_job_arguments, run_job
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.errors import GmiouError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with train/ and val/, or with images/ itself; classes come from its labels",
    )
    parser.add_argument("--val-data", type=Path, help="the folder to validate on")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="go on from this checkpoint, or from the work folder's last",
    )
    parser.add_argument("--amp", action="store_true", help="mixed precision on the plain path too")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the rate to the total batch size"
    )
    add_job_arguments(parser)


def _point_at_data(cfg: Config, data: Path | None, held_out: Path | None) -> None:
    if data:
        train, found = config.find_splits(data)
        config.set_data(cfg, "train", train)
        config.set_classes(cfg, None)
        held_out = held_out or found
        if not held_out:
            print(f"{data} has no val/ and --val-data is not given: training without validation")
            config.drop_stages(cfg, "val", "test")
    if held_out:
        for stage in ("val", "test"):
            config.set_data(cfg, stage, held_out)


def run(args: argparse.Namespace) -> int:
    cfg = config.load_config(args.config)
    _point_at_data(cfg, args.data, args.val_data)
    apply_job_arguments(cfg, args, "val_evaluator")
    if args.resume:
        cfg.resume = True
        cfg.load_from = None if args.resume == "auto" else args.resume
    if args.auto_scale_lr:
        if "base_batch_size" not in (cfg.get("auto_scale_lr") or {}):
            raise GmiouError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    # The fast path has mixed precision already, and the CPU has no use for it.
    if args.amp and cfg.get("fast", False) is False and torch.cuda.is_available():
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    return run_job(cfg, args, ("train", "val"))
