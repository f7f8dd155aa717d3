"""A detector and batches small enough to train in a test."""

import math

import torch
from mmdet.structures import DetDataSample
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from mmrotate.structures.bbox import RotatedBoxes

from gmiou_mmrotate.engine import config

SIZE = 96


def tiny_config(data=None, work_dir=None, **overrides):
    """The demo's config, made smaller. `data` is a folder with train/ and val/."""
    cfg = config.load_config("gmiou_retinanet_dcl_demo")
    config.set_input_size(cfg, SIZE)
    cfg.merge_from_dict(
        {
            "model.backbone.base_channels": 8,
            "model.neck.in_channels": [8, 16, 32, 64],
            "model.neck.out_channels": 16,
            "model.bbox_head.in_channels": 16,
            "model.bbox_head.feat_channels": 16,
            "model.bbox_head.stacked_convs": 1,
            "model.test_cfg.nms_pre": 50,
            "model.test_cfg.score_thr": 0.005,
            "train_dataloader.batch_size": 4,
            "train_cfg.max_epochs": 2,
            "env_cfg.cudnn_benchmark": False,
            "log_level": "WARNING",
            **overrides,
        }
    )
    if data:
        for stage, folder in zip(config.STAGES, ("train", "val", "val"), strict=True):
            config.set_data(cfg, stage, data / folder)
        cfg.work_dir = str(work_dir)
    return cfg


def recipe_config(data=None, work_dir=None, name="gmiou_retinanet_demo", **overrides):
    """A config of the recipe, with epochs of two steps. `data` has unsplit train/ and val/."""
    cfg = config.load_config(name)
    cfg.model.backbone.init_cfg = None
    settings = {
        "train_dataloader.batch_size": 2,
        "train_dataloader.dataset.windows_per_epoch": 4,
        "train_cfg.max_epochs": 2,
        "fast.precision": "fp32",
        "log_level": "WARNING",
    }
    cfg.merge_from_dict(settings | overrides)
    if not data:
        cfg.model.bbox_head.num_classes = 3
        return cfg
    for stage, folder in zip(config.STAGES, ("train", "val", "val"), strict=True):
        config.set_data(cfg, stage, data / folder)
    cfg.work_dir = str(work_dir)
    return cfg


def build_model(model_cfg, seed=0):
    init_default_scope("mmrotate")
    torch.manual_seed(seed)
    model = MODELS.build(model_cfg)
    model.init_weights()
    return model


def tiny_model(**head_options):
    cfg = tiny_config()
    cfg.model.bbox_head.update(head_options)
    return build_model(cfg.model)


def instances(boxes, labels=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 5)
    labels = torch.zeros(len(boxes)) if labels is None else labels
    return InstanceData(bboxes=RotatedBoxes(boxes), labels=torch.as_tensor(labels).long())


def random_items(counts, seed=0, size=(SIZE, SIZE)):
    """What a dataset gives for images with these numbers of objects."""
    rng = torch.Generator().manual_seed(seed)
    low = torch.tensor([8, 8, 14, 8, -math.pi])
    high = torch.tensor([size[1] - 8, size[0] - 8, 50, 30, math.pi])
    items = []
    for index, count in enumerate(counts):
        meta = dict(img_path=f"{seed}_{index}.png", img_shape=size, scale_factor=(1, 1))
        sample = DetDataSample(metainfo=meta)
        boxes = low + (high - low) * torch.rand(count, 5, generator=rng)
        sample.gt_instances = instances(boxes, torch.randint(3, (count,), generator=rng))
        image = torch.randint(256, (3, *size), generator=rng, dtype=torch.uint8)
        items.append(dict(inputs=image, data_samples=sample))
    return items
