"""`gmiou test`"""

import argparse
from pathlib import Path

from gmiou_mmrotate.checkpoints.format import (
    Description,
    local_copy,
    read_checkpoint,
    without_old_caps,
)
from gmiou_mmrotate.cli._faults import config_faults
from gmiou_mmrotate.cli._jobs import add_job_arguments, apply_job_arguments, run_job
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.outputs import spare_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    parser.add_argument("checkpoint")
    parser.add_argument(
        "--data", type=Path, help="the folder to test on, with the checkpoint's classes"
    )
    parser.add_argument(
        "--out",
        help="for detections and scores or the submission (default: WORK_DIR/test); "
        "a name ending in .pkl gets MMRotate's dump as well",
    )
    parser.add_argument(
        "--show", action="store_true", help="show each image's labels and detections"
    )
    parser.add_argument("--show-dir", help="save those pictures in this folder")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds between pictures")
    add_job_arguments(parser)


@config_faults()
def run(args: argparse.Namespace) -> int:
    cfg = config.load_config(args.config)
    if args.data:
        config.set_data(cfg, "test", args.data)
    checkpoint = read_checkpoint(local_copy(args.checkpoint), "meta")
    if description := Description.of(checkpoint):
        # Such a run's saved config has the old caps too.
        if checkpoint["gmiou"]["format"] == 1 and config.has_our_head(cfg):
            cfg.model.test_cfg = without_old_caps(cfg.model.get("test_cfg") or {})
        config.follow_training(cfg, description.framing)
        config.follow_levels(cfg, description.model)
    config.drop_stages(cfg, "train", "val")
    if description and (args.data or not config.states_classes(cfg)):
        config.set_classes(cfg, description.classes)
    apply_job_arguments(cfg, args, "test_evaluator")
    cfg.load_from, cfg.resume = args.checkpoint, False
    spare_inputs([Path(args.checkpoint), Path(args.config)], [Path(args.out)] if args.out else [])
    folders = config.set_test_output(cfg, args.out)
    if args.show or args.show_dir:
        config.draw_test_images(cfg, args.show, args.show_dir, args.wait_time)
    folders += [Path(args.show_dir)] if args.show_dir else []
    return run_job(cfg, args, ("test",), {folder.resolve() for folder in folders})
