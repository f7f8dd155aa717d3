"""`gmiou train`"""

import argparse
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.runner import EpochBasedTrainLoop

from gmiou_mmrotate.checkpoints.format import Description, local_copy, read_checkpoint
from gmiou_mmrotate.cli._faults import config_faults
from gmiou_mmrotate.cli._flags import given_flags, recall_flags
from gmiou_mmrotate.cli._jobs import add_job_arguments, apply_job_arguments, run_job, work_dir
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.hooks.checkpoint import latest_checkpoint
from gmiou_mmrotate.engine.hooks.record import FLAGS
from gmiou_mmrotate.engine.timed_loop import TimedTrainLoop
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
        help="go on from this checkpoint, or from the work folder's last, with that run's flags",
    )
    parser.add_argument(
        "--minutes", type=float, help="fit the whole schedule into this much training time"
    )
    parser.add_argument("--amp", action="store_true", default=None, help="train in mixed precision")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the rate to the total batch size"
    )
    add_job_arguments(parser)


def _say(args: argparse.Namespace, message: str) -> None:
    if not args.parent:  # which has said it already
        print(message, flush=True)


def _recall(cfg: Config, args: argparse.Namespace) -> None:
    """Complete `args` with the flags of the run that is resumed."""
    named = None if args.resume == "auto" else local_copy(args.resume).expanduser()
    folder = named.parent if named else Path(work_dir(cfg, args))
    if (folder / FLAGS).exists():
        if recalled := recall_flags(args, folder / FLAGS):
            listed = ", ".join(f"{name}={value}" for name, value in recalled.items())
            _say(args, f"From {folder / FLAGS}: {listed}")
    elif args.size is None and (checkpoint := named or latest_checkpoint(folder)):
        description = Description.of(read_checkpoint(checkpoint, "meta"))
        if description and description.framing.input_size != config.input_size(cfg):
            args.size = description.framing.input_size
            _say(args, f"From {checkpoint}: size={args.size}")


def _point_at_data(cfg: Config, args: argparse.Namespace) -> None:
    held_out = args.val_data and Path(args.val_data)
    if data := args.data and Path(args.data):
        train, found = config.find_splits(data)
        config.set_data(cfg, "train", train)
        if not (held_out := held_out or found):
            unused = ", and test/ is kept for testing" * (data / "test").is_dir()
            _say(
                args,
                f"Training without validation: {data} has no val/{unused}. "
                "--val-data names a folder to validate on.",
            )
            config.drop_stages(cfg, "val", "test")
    if held_out:
        for stage in ("val", "test"):
            config.set_data(cfg, stage, held_out)
    if data:
        config.set_classes(cfg, None)


def _mix_precision(cfg: Config) -> None:
    fast, wrapper = cfg.get("fast"), cfg.optim_wrapper
    if fast not in (False, None):
        cfg.fast = fast if isinstance(fast, dict) else {}
        precision = cfg.fast.get("precision", "auto")
        if precision == "fp32":
            raise GmiouError("--amp contradicts fast.precision=fp32: drop one of them")
        if precision == "auto" and not torch.cuda.is_available():
            cfg.fast.precision = "bf16"
    elif not torch.cuda.is_available():
        raise GmiouError("--amp needs a GPU, or a config that sets fast: drop it")
    elif not config.is_type(wrapper, AmpOptimWrapper):
        if wrapper.get("type", OptimWrapper) not in (OptimWrapper, "OptimWrapper"):
            raise GmiouError(f"--amp would replace optim_wrapper.type={wrapper['type']}: drop it")
        wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")


def _limit_time(cfg: Config, minutes: float) -> None:
    loop = cfg.train_cfg
    if loop.pop("by_epoch", False):
        loop["type"] = EpochBasedTrainLoop
    plain = loop.get("type") in (EpochBasedTrainLoop, "EpochBasedTrainLoop")
    if not (plain or config.is_type(loop, TimedTrainLoop)):
        raise GmiouError("--minutes needs a config whose train_cfg is an EpochBasedTrainLoop")
    loop.update(type="TimedTrainLoop" if plain else loop["type"], minutes=minutes)


@config_faults()
def run(args: argparse.Namespace) -> int:
    cfg = config.load_config(args.config)
    if args.auto_scale_lr:
        args.cfg_options = [*args.cfg_options, "auto_scale_lr.enable=True"]
    if args.resume:
        _recall(cfg, args)
    args.flags = given_flags(args)
    _point_at_data(cfg, args)
    apply_job_arguments(cfg, args, "val_evaluator")
    if args.resume:
        # With no checkpoint yet, the run starts as it would have without --resume.
        if cfg.get("load_from") and not cfg.get("resume"):
            cfg.start_from = cfg.load_from
        cfg.resume, cfg.load_from = True, None if args.resume == "auto" else args.resume
    if args.auto_scale_lr and "base_batch_size" not in cfg.auto_scale_lr:
        raise GmiouError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
    if args.minutes is not None:
        _limit_time(cfg, args.minutes)
    if args.amp:
        _mix_precision(cfg)
    return run_job(cfg, args, ("train", "val"))
