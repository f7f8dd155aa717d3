"""A config for testing a checkpoint that comes without one."""

from pathlib import Path

import torch
from mmengine.config import Config

from gmiou_mmrotate import config_path
from gmiou_mmrotate.engine.config.nodes import has_our_head

_GPU_BATCH = 8


def config_for_checkpoint(path: Path) -> Config:
    """It lacks only the data. Nothing that the file chooses is run."""
    from gmiou_mmrotate.checkpoints.loading import load_model, vetted_model  # slow

    description = load_model(path)[1]
    cfg = Config.fromfile(Path(config_path("gmiou_retinanet")).parent / "_base_" / "runtime.py")
    cfg.model = vetted_model(description)
    if preprocessor := cfg.model.get("data_preprocessor"):
        preprocessor.setdefault("pad_size_divisor", 32)
    if not has_our_head(cfg):
        cfg.fast = False
    # As the shipped configs validate: a GPU is quickest on one shape, and a CPU on no padding.
    on_gpu, framing = torch.cuda.is_available(), description.framing
    load = dict(type="LoadScene", size=framing.input_size, square=on_gpu or not framing.tiled)
    cfg.test_dataloader = dict(
        batch_size=_GPU_BATCH if on_gpu else 1,
        num_workers=_GPU_BATCH if on_gpu else 0,
        sampler=dict(type="DefaultSampler", shuffle=False),
        dataset=dict(
            type="DOTAFolderDataset",
            test_mode=True,
            pipeline=[load, dict(type="mmdet.PackDetInputs")],
        ),
    )
    cfg.test_evaluator = dict(type="DOTASceneMetric")
    return cfg
