"""Choosing what `gmiou train` trains on and validates on."""

import argparse
from pathlib import Path
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.checkpoints.format import local_copy, read_checkpoint
from gmiou_mmrotate.cli._jobs import say
from gmiou_mmrotate.datasets.scenes import classes_by_scene, hold_out, scene_names, scenes_among
from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.engine import config


def point_at_data(cfg: Config, args: argparse.Namespace, resumed: Path | None) -> None:
    val, scenes = args.val_data and Path(args.val_data), []
    if data := args.data and Path(args.data):
        train, found = config.find_splits(data)
        config.set_data(cfg, "train", train)
        if not (val := val or found) and not args.no_val:
            config.require_data(cfg, ["train"])
            scenes = _hold_out(cfg, args, train, resumed)
            val = train if scenes else None
    if args.no_val or (data and not val):
        config.drop_stages(cfg, "val", "test")
    elif val:
        for stage in ("val", "test"):
            config.set_data(cfg, stage, val)
    if scenes:
        config.set_held_out(cfg, scenes)
    if data:
        config.set_classes(cfg, None)


def _meta(checkpoint: Path) -> dict[str, Any]:
    return read_checkpoint(checkpoint, "meta").get("meta", {})


def _hold_out(
    cfg: Config, args: argparse.Namespace, train: Path, resumed: Path | None
) -> list[str]:
    """The scenes of `train` to validate on. It says which, or why there are none."""
    folder, scenes = open_folder(train), []
    present = scene_names(folder)
    if any(len(list(config.datasets(cfg, [stage]))) != 1 for stage in ("val", "test")):
        obstacle = "the config lacks a single dataset to validate and test on"
    elif not (folder.scene_labels or args.labels):
        obstacle = "holding out scenes needs their labels (--labels)"
    elif resumed:
        # Even if the folder has changed, since any other scene may have been trained on.
        scenes = sorted(present.intersection(_meta(resumed).get("held_out", ())))
        obstacle = "the resumed run held out none of its scenes"
    else:
        scenes = hold_out(classes_by_scene(folder))
        obstacle = f"none of its {len(present):,} scene(s) can be spared"
    if scenes:
        say(
            args,
            f"{args.data} has no val/, so {len(scenes):,} of its {len(present):,} scenes are held "
            "out for validation. --no-val trains on all.",
        )
        start = _meta(local_copy(args.weights)) if args.weights and not resumed else {}
        if seen := scenes_among(folder, start.get("trained_on", ())).intersection(scenes):
            say(
                args, f"Warning: --weights has learnt {len(seen):,} of them: the score is too good."
            )
    else:
        unused = ", and test/ is kept for testing" * Path(args.data, "test").is_dir()
        say(
            args,
            f"Training without validation: {args.data} has no val/, {obstacle}{unused}. "
            "--val-data names a folder to validate on.",
        )
    return scenes
