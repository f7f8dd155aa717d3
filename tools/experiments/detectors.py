"""Do MMRotate's detectors learn, on the stand-in's ops and with GMIoU? See docs/detectors.md.

    python -m tools.experiments.detectors [--only RTMDet-R] [--losses GMIoU] [--epochs 8]

Each is cut down, and trained from scratch on the scenes of `gmiou demo` with the demo's optimiser.
The last epoch's model is scored on whole validation scenes.
"""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from mmengine.config import Config

from gmiou_mmrotate.cli import main as gmiou
from gmiou_mmrotate.dota.split import split_scenes
from gmiou_mmrotate.dota.synthetic import write_scenes
from gmiou_mmrotate.engine import config
from tools.experiments.report import markdown_table
from tools.experiments.stock import cut_down, save, stock_config

SHIPPED = {
    "RTMDet-R": "gmiou_rtmdet",
    "Oriented R-CNN": "gmiou_oriented_rcnn",
    "R3Det": "gmiou_r3det",
}
LOSSES = ("GMIoU", "own")
SIZE = 160


def draw_data(folder: Path) -> None:
    for seed, (stage, count, gap) in enumerate([("train", 40, 32), ("val", 6, 64)]):
        scenes = folder / "drawn" / stage
        write_scenes(scenes, count, 544, seed)
        split_scenes(scenes / "images", scenes / "labelTxt", folder / stage, SIZE, gap)


def short_run(name: str, loss: str, epochs: int, seed: int) -> Config:
    cfg = config.load_config(SHIPPED[name]) if loss == "GMIoU" else stock_config(name)
    cut_down(cfg, width=32, proposals=128)
    demo = config.load_config("gmiou_retinanet_dcl_demo")
    cfg.optim_wrapper.optimizer = demo.optim_wrapper.optimizer
    cfg.param_scheduler = demo.param_scheduler
    cfg.train_cfg.update(max_epochs=epochs, val_interval=epochs)
    cfg.train_dataloader.batch_size = cfg.val_dataloader.batch_size = 8
    cfg.randomness = dict(seed=seed)
    cfg.custom_hooks = []  # RTMDet's weight average spans thousands of steps
    if "rpn_head" in cfg.model:
        cfg.model.rpn_head.anchor_generator.scales = [4]
    return cfg


@contextmanager
def negative_sides() -> Iterator[None]:
    """Prints how many of RTMDet-R's positives had a negative side, and their weight in the loss."""
    head = import_module("mmrotate.models.dense_heads").RotatedRTMDetHead
    original, levels = head.loss_by_feat_single, []

    def counting(self: Any, *args: Any) -> Any:
        _, boxes, _, labels, _, _, weights, _ = args
        positive = labels.flatten() < self.num_classes
        negative = (boxes[..., 2:4] < 0).any(-1).flatten()[positive]
        weights = weights.flatten()[positive]
        levels.append([len(weights), negative.sum(), weights.sum(), weights[negative].sum()])
        return original(self, *args)

    with patch.object(head, "loss_by_feat_single", counting):
        yield
    steps = torch.tensor(levels).view(-1, 3, 4).sum(1)
    for first, last in pairwise((0, 10, 80, len(steps))) if levels else ():
        count, negative, weight, lost = steps[first:last].sum(0).tolist()
        print(
            f"Steps {first + 1} to {last}: {negative:.0f} of {count:.0f} positives had a negative "
            f"side, and {lost:.2f} of the weight of {weight:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=SHIPPED, default=list(SHIPPED))
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/detectors"))
    args = parser.parse_args()
    if not (data := args.out / "data").exists():
        draw_data(data)
    rows = []
    for name in args.only:
        for loss in args.losses:
            run, start = args.out / f"{SHIPPED[name]}_{loss}", time.process_time()
            path = save(short_run(name, loss, args.epochs, args.seed), run.with_suffix(".py"))
            flags = [f"--data={data}", f"--size={SIZE}", f"--work-dir={run}"]
            with negative_sides():
                if gmiou(["train", path, *flags, "--cfg-options", f"val_evaluator.out_dir={run}"]):
                    raise SystemExit(f"{name} failed")
            scores = json.loads((run / "metrics.json").read_text())
            figures = (f"{scores[key]:.3f}" for key in ("AP50", "AP75"))
            rows.append([name, loss, *figures, f"{time.process_time() - start:.0f}"])
            print(*rows[-1], flush=True)
    print(markdown_table(["Detector", "Box loss", "AP50", "AP75", "CPU s"], rows))


if __name__ == "__main__":
    main()
