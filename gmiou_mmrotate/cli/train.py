"""`gmiou train`"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.optim import AmpOptimWrapper, OptimWrapper

from gmiou_mmrotate.checkpoints.format import Description, local_copy, read_checkpoint
from gmiou_mmrotate.cli._faults import config_faults
from gmiou_mmrotate.cli._flags import given_flags, read_flags, recall_flags, refuse_contradictions
from gmiou_mmrotate.cli._jobs import (
    add_job_arguments,
    apply_job_arguments,
    run_job,
    say,
    stated_work_dir,
    work_dir,
)
from gmiou_mmrotate.cli._training_data import point_at_data
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.hooks.checkpoint import latest_checkpoint
from gmiou_mmrotate.engine.hooks.record import FLAGS
from gmiou_mmrotate.errors import GmiouError

_FOR_A_CPU, _FOR_A_GPU = "gmiou_retinanet_small", "gmiou_retinanet_tuned"
_RECIPES = _FOR_A_CPU, _FOR_A_GPU, "gmiou_retinanet_nano"
_SETTERS: dict[str, Callable[[Config, Any], None]] = dict(
    epochs=config.set_epochs, batch=config.set_batch, lr=config.set_rate, minutes=config.set_minutes
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config",
        nargs="?",
        help="a config file, or the name of a shipped one "
        f"(default: {_FOR_A_CPU}, or on a GPU {_FOR_A_GPU})",
    )
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with train/ and val/, or with images/ itself; classes come from its labels",
    )
    parser.add_argument(
        "--val-data",
        type=Path,
        help="the folder to validate on (default: val/, or else a tenth of the scenes)",
    )
    parser.add_argument(
        "--no-val", action="store_true", default=None, help="hold out nothing, and do not validate"
    )
    parser.add_argument("--minutes", type=float, help="fit the whole command into this much time")
    parser.add_argument("--epochs", type=int, help="fit the schedule into this many epochs")
    parser.add_argument("--batch", type=int, help="images or windows a step, on each GPU")
    parser.add_argument("--lr", type=float, help="the learning rate")
    parser.add_argument(
        "--weights", metavar="CHECKPOINT", help="start from these weights, whatever their classes"
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="go on from this checkpoint, or from the work folder's last, with that run's flags",
    )
    parser.add_argument("--amp", action="store_true", default=None, help="train in mixed precision")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the rate to the total batch size"
    )
    add_job_arguments(parser)


def _folder_without_config(args: argparse.Namespace) -> str:
    if stated := stated_work_dir(args):
        return stated
    if args.data:
        return str(Path("work_dirs", Path(os.path.normpath(args.data.absolute())).name))
    if args.resume and (named := Path(args.resume).expanduser()).is_file():
        return str(named.parent)
    raise GmiouError("name the data with --data DIR, or name a config")


def _choose_config(args: argparse.Namespace) -> str:
    if not args.data:
        raise GmiouError("name the data with --data DIR, or name a config")
    on_gpu = torch.cuda.is_available()
    name, reason = (_FOR_A_GPU, "for a GPU") if on_gpu else (_FOR_A_CPU, "as there is no GPU")
    if args.weights and (
        known := Description.of(read_checkpoint(local_copy(args.weights), "meta"))
    ):
        for recipe in _RECIPES:
            ours, theirs = (
                config.load_config(recipe).model.backbone,
                known.model.get("backbone", {}),
            )
            if all(ours.get(key) == theirs.get(key) for key in ("name", "depth")):
                name, reason = recipe, "which has the backbone of --weights"
                break
    say(args, f"Training {name}, {reason}.")
    return name


def _recall(args: argparse.Namespace, folder: Path) -> Path | None:
    """Complete `args` with the flags of the run that is resumed. Returns its checkpoint, if any."""
    named = None if args.resume == "auto" else local_copy(args.resume).expanduser()
    folder = named.parent if named else folder
    checkpoint = named or latest_checkpoint(folder)
    asked, stored = given_flags(args).get("weights"), read_flags(folder / FLAGS)
    if checkpoint and asked and asked != stored.get("weights"):
        raise GmiouError(f"--resume takes the weights of {checkpoint}: drop it, or drop --weights")
    if recalled := recall_flags(args, stored):
        listed = ", ".join(f"{name}={value}" for name, value in recalled.items())
        say(args, f"From {folder / FLAGS}: {listed}")
    return checkpoint


def _follow_size(cfg: Config, args: argparse.Namespace, checkpoint: Path) -> None:
    description = Description.of(read_checkpoint(checkpoint, "meta"))
    if description and description.framing.input_size != config.input_size(cfg):
        args.size = description.framing.input_size
        say(args, f"From {checkpoint}: size={args.size}")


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


@config_faults()
def run(args: argparse.Namespace) -> int:
    refuse_contradictions(args)
    named = config.load_config(args.config) if args.config else None
    if named is not None:
        folder = work_dir(named, args)
    else:
        folder = args.work_dir = _folder_without_config(args)
    if args.auto_scale_lr:
        args.cfg_options = [*args.cfg_options, "auto_scale_lr.enable=True"]
    resumed = _recall(args, Path(folder)) if args.resume else None
    args.config = args.config or _choose_config(args)
    cfg = config.load_config(args.config) if named is None else named
    if resumed and args.size is None and not resumed.with_name(FLAGS).exists():
        _follow_size(cfg, args, resumed)
    args.flags = given_flags(args)
    point_at_data(cfg, args, resumed)
    apply_job_arguments(cfg, args, "val_evaluator")
    for name, setter in _SETTERS.items():
        if (value := getattr(args, name)) is not None:
            setter(cfg, value)
    if args.weights:
        cfg.load_from, cfg.resume = args.weights, False
    if args.resume:
        # With no checkpoint yet, the run starts as it would have without --resume.
        if cfg.get("load_from") and not cfg.get("resume"):
            cfg.start_from = cfg.load_from
        cfg.resume, cfg.load_from = True, None if args.resume == "auto" else args.resume
    if args.auto_scale_lr and "base_batch_size" not in cfg.auto_scale_lr:
        raise GmiouError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
    if args.amp:
        _mix_precision(cfg)
    return run_job(cfg, args, ("train", "val"))
