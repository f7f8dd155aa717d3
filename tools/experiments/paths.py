"""Whether the fast path costs any AP: one model trained, and then tested, on each path.

python -m tools.experiments.paths [--out work_dirs/paths]

The model is the default one on an ImageNet ResNet-18, whose frozen batch norms and wide towers take
every shortcut of the CPU path. Both trainings start from the same weights and see the same batches.
"""

import argparse
from pathlib import Path

import torch
from mmengine.config import Config

from gmiou_mmrotate.cli._jobs import build_runner
from gmiou_mmrotate.dota.synthetic import write_scenes
from gmiou_mmrotate.engine import config
from tools.experiments.report import markdown_table

_SIDE = 128
_SCENES = {"train": 400, "val": 200}
_PATHS = {"plain": False, "fast": dict(precision="fp32"), "fast, bf16": dict(precision="bf16")}


def _config(out: Path, name: str, path: str, weights: Path | None) -> Config:
    cfg = config.load_config("gmiou_retinanet_dcl_ssdd")
    cfg.merge_from_dict(
        {
            "model.backbone.depth": 18,
            "model.backbone.init_cfg.checkpoint": "hf://timm/resnet18.tv_in1k",
            "model.neck.in_channels": [64, 128, 256, 512],
            "model.bbox_head.stacked_convs": 1,
            "model.bbox_head.anchor_generator.octave_base_scale": 2.5,
            "train_cfg": dict(max_epochs=4, val_interval=4),
            "train_dataloader.num_workers": 0,
            "randomness.seed": 0,
        }
    )
    cfg.param_scheduler[0].end = 20
    cfg.update(fast=_PATHS[path], work_dir=str(out / name), log_level="WARNING")
    cfg.load_from = weights and str(weights)
    for stage, folder in zip(config.STAGES, ("train", "val", "val"), strict=True):
        config.set_data(cfg, stage, out / folder)
    config.set_classes(cfg, None)
    config.set_input_size(cfg, _SIDE)
    return cfg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("work_dirs/paths"))
    out = parser.parse_args().out
    for seed, (stage, count) in enumerate(_SCENES.items()):
        write_scenes(out / stage, count, _SIDE, seed)
    model = build_runner(_config(out, "start", "plain", None)).model
    model.init_weights()
    torch.save(model.state_dict(), start := out / "start.pth")
    rows = []
    for trained in ("plain", "fast"):
        cfg = _config(out, trained, trained, start)
        config.drop_stages(cfg, "val")
        build_runner(cfg).train()
        weights = out / trained / "epoch_4.pth"
        scores = (build_runner(_config(out, "test", path, weights)).test() for path in _PATHS)
        cells = [f"{100 * s['dota/AP50']:.1f} / {100 * s['dota/AP50:95']:.1f}" for s in scores]
        rows.append([trained, *cells])
    print(markdown_table(["Trained on", *(f"Tested on {path}" for path in _PATHS)], rows))


if __name__ == "__main__":
    main()
