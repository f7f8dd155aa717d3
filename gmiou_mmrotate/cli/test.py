"""`gmiou test`"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.checkpoints.format import (
    Description,
    local_copy,
    read_checkpoint,
    without_old_caps,
)
from gmiou_mmrotate.cli._checkpoints import add_custom_imports, import_custom_modules
from gmiou_mmrotate.cli._faults import config_faults
from gmiou_mmrotate.cli._jobs import add_job_arguments, apply_job_arguments, run_job, say
from gmiou_mmrotate.cli._stack import import_mmrotate
from gmiou_mmrotate.datasets.folder import open_scenes
from gmiou_mmrotate.datasets.scenes import scene_names, scenes_among
from gmiou_mmrotate.dota.folders import IMAGES, subset_folders
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.outputs import spare_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config",
        metavar="[CONFIG]",
        help="a config file, or the name of a shipped one; a checkpoint of gmiou train needs none",
    )
    # Unlike nargs="?", this lets options stand between the two. `run` sorts out a single one.
    parser.add_argument("checkpoint", metavar="CHECKPOINT").required = False
    parser.add_argument(
        "--data", type=Path, help="a folder with images/, or with val/, test/ or train/"
    )
    parser.add_argument(
        "--all-scenes", action="store_true", help="score the scenes that it was trained on too"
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
    parser.add_argument("--tta", action="store_true", help="look at all flips and quarter turns")
    add_custom_imports(parser)
    add_job_arguments(parser)


def _load_config(args: argparse.Namespace) -> Config:
    if args.config:
        return config.load_config(args.config)
    if not args.data:
        raise GmiouError("give CHECKPOINT --data DIR, or CONFIG CHECKPOINT")
    import_mmrotate()
    cfg = config.config_for_checkpoint(local_copy(args.checkpoint).expanduser())
    path = Path(args.checkpoint).expanduser()
    cfg.work_dir = str(path.parent if path.exists() else Path("work_dirs", path.stem))
    return cfg


def _folder_to_test(args: argparse.Namespace) -> Path:
    data = args.data
    subsets = subset_folders(data) if data.is_dir() and not (data / IMAGES).is_dir() else {}
    for name in filter(subsets.get, ("val", "test", "train")):
        say(args, f"Testing on {subsets[name][0]}")
        return subsets[name][0]
    return data


def _leave_out_training(cfg: Config, args: argparse.Namespace, meta: Mapping[str, Any]) -> None:
    """A score on scenes that the model has learnt from is too good, so it never goes unsaid."""
    for _, dataset in config.folder_datasets(cfg, ["test"]) if meta.get("trained_on") else ():
        if args.all_scenes:
            dataset.pop("scenes", None)
        folder = open_scenes(root := dataset["data_root"], dataset.get("scenes"), None)
        if not (folder.labels and (seen := scenes_among(folder, meta["trained_on"]))):
            continue
        unseen = scene_names(folder) - seen
        share = f"{len(seen):,} of the {len(seen) + len(unseen):,} scenes in {root}"
        if unseen & set(meta.get("held_out", ())) and not args.all_scenes:
            dataset["scenes"] = sorted(unseen)
            say(args, f"Leaving out {share}, which it was trained on. --all-scenes scores all.")
        else:
            say(args, f"Warning: it was trained on {share}, so the score is too good.")


@config_faults()
def run(args: argparse.Namespace) -> int:
    if args.checkpoint is None:
        args.config, args.checkpoint = None, args.config
    import_custom_modules(args)
    cfg = _load_config(args)
    if args.data:
        config.set_data(cfg, "test", _folder_to_test(args))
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
    config.require_data(cfg, ["test"])
    _leave_out_training(cfg, args, checkpoint.get("meta", {}))
    if args.tta:
        cfg.custom_hooks = [*(cfg.get("custom_hooks") or []), dict(type="TTAHook")]
    cfg.load_from, cfg.resume = args.checkpoint, False
    inputs = [Path(each) for each in (args.checkpoint, args.config) if each]
    spare_inputs(inputs, [Path(args.out)] if args.out else [])
    folders = config.set_test_output(cfg, args.out)
    if args.show or args.show_dir:
        config.draw_test_images(cfg, args.show, args.show_dir, args.wait_time)
    folders += [Path(args.show_dir)] if args.show_dir else []
    return run_job(cfg, args, ("test",), {folder.resolve() for folder in folders})
