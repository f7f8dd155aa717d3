"""`gmiou demo`"""

import argparse
import sys
from pathlib import Path

import cv2
import torch

from gmiou_mmrotate.cli._jobs import build_runner, carry_out
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.folders import IMAGES, LABELS
from gmiou_mmrotate.dota.images import find_images, read_image
from gmiou_mmrotate.dota.split import split_scenes
from gmiou_mmrotate.dota.synthetic import write_scenes
from gmiou_mmrotate.dota.visualize import draw_polygons
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.parallel import usable_cores

_SCENES = {"train": 40, "val": 6}
_SCENE_SIZE = 544
_TILE_SIZE = 160
_GAP = {"train": 32, "val": 64}
_SHOWN_SCORE = 0.3
_MARKER = ".gmiou-demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("work_dirs/demo"))


def run(args: argparse.Namespace) -> None:
    out = args.out
    if out.is_dir() and any(out.iterdir()) and not (out / _MARKER).exists():
        raise GmiouError(f"{out} holds other files: give --out a new or empty folder")
    write_atomically(out / _MARKER, "")
    cfg = config.load_config("gmiou_retinanet_demo")
    for seed, (stage, count) in enumerate(_SCENES.items()):
        print(f"Drawing and splitting {count} {stage} scenes")
        scenes, tiles = out / "drawn" / stage, out / "split" / stage
        write_scenes(scenes, count, _SCENE_SIZE, seed)
        config.set_data(cfg, stage, scenes)
        # Random windows need no tiles. These are the data of gmiou_retinanet_dcl_demo.
        split_scenes(scenes / IMAGES, scenes / LABELS, tiles, _TILE_SIZE, _GAP[stage])
    config.set_data(cfg, "test", out / "drawn" / "val")
    cfg.work_dir = str(out)
    cfg.val_evaluator = {**cfg.val_evaluator, "out_dir": str(out)}
    # MMEngine opens with pages of settings, which its log file keeps anyway.
    cfg.log_level = "WARNING"
    # So small a network gains little from more threads, and loses much if they must share a core.
    torch.set_num_threads(min(torch.get_num_threads(), max(usable_cores() // 2, 1), 8))
    runner = build_runner(cfg, quiet=sys.stdout.isatty())
    for handler in runner.logger.handlers:
        handler.setLevel("INFO")
    runner.started = args.started
    carry_out(runner, "train")
    _draw_detections(out)
    print(f"Picture: {out / 'detections.png'}")


def _draw_detections(out: Path) -> None:
    found = read_detections(out / "scenes")
    name, path = next(iter(find_images(out / "drawn" / "val" / IMAGES).items()))
    on_scene = found.image_ids == (found.images.index(name) if name in found.images else -1)
    shown = found.select(on_scene & (found.scores > _SHOWN_SCORE))
    picture = draw_polygons(read_image(path), shown.polygons, shown.class_ids, shown.classes)
    write_atomically(out / "detections.png", cv2.imencode(".png", picture)[1].data)
