"""What `train` and `test` share: their flags, and starting on one process or several."""

import argparse
import inspect
import logging
import os
import sys
from collections.abc import Collection
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.runner import Runner
from mmengine.utils import import_modules_from_strings

from gmiou_mmrotate.cli._stack import import_mmrotate, is_news
from gmiou_mmrotate.cli._summary import summary
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.hooks.results import ResultsHook
from gmiou_mmrotate.engine.launch import as_a_rank, launch
from gmiou_mmrotate.engine.resumable import ResumableRunner
from gmiou_mmrotate.engine.terminal import ProgressHook
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import claim

# What MMEngine and our runner read from a config, besides the arguments of `Runner`.
_OTHER_SETTINGS = (
    *("activation_checkpointing", "compile", "custom_imports", "efficient_conv_bn_eval", "fast"),
    *("find_unused_parameters", "model_wrapper_cfg", "runner_type", "sync_bn"),
)


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir",
        help="for logs and results (default: work_dirs/CONFIG; with no config, work_dirs/DATA to "
        "train and the checkpoint's folder to test)",
    )
    parser.add_argument("--size", type=int, help="side of the network's input, in px")
    parser.add_argument("--labels", help="the scenes' labelTxt, for tiles split by MMRotate")
    parser.add_argument(
        "--count-difficult",
        action="store_true",
        default=None,
        help="count difficult objects in the score, as DOTA v1.5 and v2.0 do",
    )
    parser.add_argument(
        "--gpus", type=int, help="start this many ranks; with no GPU, as CPU processes"
    )
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="config overrides",
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--parent", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--started", type=float, default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def say(args: argparse.Namespace, message: str) -> None:
    """Once for a job. A parent has said it before it started its ranks."""
    if not args.parent and os.environ.get("RANK", "0") == "0":
        print(message, flush=True)


def stated_work_dir(args: argparse.Namespace) -> str | None:
    options = dict(word.partition("=")[::2] for word in args.cfg_options)
    return args.work_dir or options.get("work_dir")


def work_dir(cfg: Config, args: argparse.Namespace) -> str:
    stated = stated_work_dir(args) or cfg.get("work_dir")
    return str(stated or f"work_dirs/{Path(args.config).stem}")


def _override(cfg: Config, words: list[str]) -> None:
    # Any other name, such as `classes`, is at most a variable that the file has already used.
    known = {*inspect.signature(Runner).parameters, *_OTHER_SETTINGS}
    # One at a time, so that a later one wins. `_delete_` clears a setting for the others.
    for word in sorted(words, key=lambda word: "._delete_=" not in word):
        key, equals, _ = word.partition("=")
        if not equals:
            raise GmiouError(f"--cfg-options takes KEY=VALUE, not {word}")
        if (name := key.partition(".")[0]) not in known:
            raise GmiouError(
                f"--cfg-options {word}: {name} is not a setting at the top of a config; give the "
                "full name, as in model.backbone.depth"
            )
        parsed = argparse.Namespace()
        DictAction([], "options")(None, parsed, [word])
        cfg.merge_from_dict(parsed.options)
    if cfg.get("custom_imports"):  # which MMEngine reads only as it loads the file
        import_modules_from_strings(**cfg.custom_imports)


def apply_job_arguments(cfg: Config, args: argparse.Namespace, evaluator: str) -> None:
    if args.gpus is not None and args.launcher != "none" and not args.parent:
        raise GmiouError("--gpus starts the ranks itself: drop it, or drop --launcher")
    cfg.launcher = args.launcher
    if args.size is not None:
        config.set_input_size(cfg, args.size)
    _override(cfg, args.cfg_options)
    cfg.work_dir = work_dir(cfg, args)
    for name in filter(vars(args).get, ("labels", "count_difficult")):
        if not (metric := config.scene_metric(cfg, evaluator)):
            flag = name.replace("_", "-")
            raise GmiouError(f"--{flag} needs a config whose {evaluator} is DOTASceneMetric")
        metric[name] = getattr(args, name)


def run_job(
    cfg: Config, args: argparse.Namespace, stages: tuple[str, ...], outputs: Collection[Path] = ()
) -> int:
    """The first rank claims the folders `outputs`. In training, the runner claims its own."""
    config.require_data(cfg, stages)
    if args.launcher == "none" and os.environ.get("NODE_RANK", "0") == "0":
        # Tried here, a second run is refused before it writes a log.
        for folder in [Path(cfg.work_dir)] if "train" in stages else outputs:
            with claim(folder):
                pass
    if args.gpus is not None and args.launcher == "none":
        # Found here, a fault is told once and not by every rank.
        config.settle_classes(cfg)
        Path(cfg.work_dir).mkdir(parents=True, exist_ok=True)
        return launch([*args.argv, f"--started={args.started}"], args.gpus, cfg.get("env_cfg", {}))
    # On a full disk, logging would print a traceback for each line that it cannot write.
    logging.raiseExceptions = False
    with as_a_rank(args.launcher != "none", args.parent), ExitStack() as claims:
        runner = build_runner(cfg, quiet=sys.stdout.isatty())
        for folder in outputs if runner.rank == 0 else ():
            claims.enter_context(claim(folder))
        runner.flags, runner.started = getattr(args, "flags", {}), args.started
        carry_out(runner, args.command)
    return 0


def carry_out(runner: Any, command: str) -> None:
    """Train or test, with what a command adds to that: progress, results and a summary."""
    if not isinstance(runner, ResumableRunner):  # A config may name any runner_type.
        getattr(runner, command)()
        return
    results = ResultsHook()
    with closing(ProgressHook()) as progress:
        if command == "train":
            runner.register_hook(results)
        if runner.quiet and runner.rank == 0:
            print(f"Log: {os.path.relpath(runner.logger.log_file)}")
            runner.register_hook(progress)
        getattr(runner, command)()
    if command == "train" and runner.rank == 0:
        print("\n".join(summary(runner, results)), flush=True)


def build_runner(cfg: Config, quiet: bool = False) -> Any:
    """A `quiet` one shows a terminal little of its log."""
    from mmengine.registry import RUNNERS

    import_mmrotate()
    cfg.setdefault("runner_type", "GMIoURunner")
    if quiet:
        cfg.quiet = True
    runner = RUNNERS.build(cfg)
    runner.logger.addFilter(is_news)
    return runner
