"""Checkpoints that need no training, and a stand-in for a network that is never wrong."""

from functools import cache

import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData

from gmiou_mmrotate.checkpoints.format import Description, plain, write_checkpoint
from gmiou_mmrotate.dota.framing import Framing
from tests.tiny import SIZE, build_model, tiny_config

CLASSES = ["building", "truck", "barge"]


def random_checkpoint(cfg, tile_size=SIZE, tiled=True):
    """Its scores, boxes and angles are spread out, so that no tie decides a result."""
    model = build_model(cfg.model)
    head = model.bbox_head
    with torch.no_grad():
        head.retina_cls.weight *= 8
        head.retina_reg.weight *= 3
    description = Description(CLASSES, plain(cfg.model), Framing(SIZE, tile_size, tiled))
    return plain({"gmiou": description.to_entry(), "state_dict": model.state_dict()})


@cache
def _tiny():
    return random_checkpoint(tiny_config())


def tiny_checkpoint(**described):
    checkpoint = plain(_tiny())
    checkpoint["gmiou"].update(described)
    return checkpoint


def save_tiny(folder, **described):
    write_checkpoint(tiny_checkpoint(**described), folder / "model.pth")
    return folder / "model.pth"


def find_white_rectangles(_, data):
    """Stands for `test_step`. Small pieces score highest, which is the hard case to merge."""
    for image, sample in zip(data["inputs"], data["data_samples"], strict=True):
        white = (image.min(0).values > 190).numpy().astype(np.uint8)
        x, y, w, h, area = cv2.connectedComponentsWithStats(white)[2][1:].T.astype(np.float32)
        boxes = np.stack([x + w / 2, y + h / 2, w, h, 0 * x], axis=1) / sample.scale_factor[0]
        sample.pred_instances = InstanceData(
            bboxes=torch.from_numpy(boxes),
            scores=torch.from_numpy(0.9 - area / 1e5),
            labels=torch.ones(len(boxes), dtype=torch.long),
        )
    return data["data_samples"]


def use_white_rectangle_finder(monkeypatch):
    monkeypatch.setattr("gmiou_mmrotate.fast.model.FastModel.test_step", find_white_rectangles)


def with_rectangles(width, height, rectangles):
    """A dark image with white (left, top, right, bottom) rectangles."""
    image = np.full((height, width, 3), 40, np.uint8)
    for left, top, right, bottom in rectangles:
        image[top:bottom, left:right] = 255
    return image


def bounds_of(polygons):
    polygons = np.reshape(polygons, (-1, 4, 2))
    return sorted(np.hstack([polygons.min(1), polygons.max(1)]).round(2).tolist())
