"""What a config's own anchors and assigner make of objects."""

from collections.abc import Iterable
from typing import Any

import mmrotate.models  # noqa: F401  (registers the anchor generators and assigners)
import numpy as np
import torch
from mmdet.models.task_modules import MaxIoUAssigner, MlvlPointGenerator
from mmdet.structures.bbox import get_box_tensor
from mmengine.registry import DefaultScope
from mmrotate.models.task_modules import RotatedATSSAssigner
from mmrotate.registry import TASK_UTILS
from mmrotate.structures.bbox import hbox2rbox
from torch import Tensor

from gmiou_mmrotate import ops
from gmiou_mmrotate.dota.geometry.polygons import least_rectangles
from gmiou_mmrotate.engine.config.nodes import type_name
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.models.assigners import CALCULATORS, RotatedMaxIoUAssigner
from gmiou_mmrotate.models.detector import USUAL_STRIDES
from gmiou_mmrotate.models.targets import Objects, match

# A detector's first head, and the part of `train_cfg` that is its own.
_FIRST_HEADS = {"rpn_head": "rpn", "bbox_head_init": "init", "bbox_head": None}


def _first_stage(model: Any) -> tuple[Any, Any]:
    """The configs of the anchor generator and the assigner. Later stages refine predictions."""
    name = next((name for name in _FIRST_HEADS if model.get(name)), "bbox_head")
    head, settings = model.get(name) or {}, model.get("train_cfg") or {}
    settings = settings.get(_FIRST_HEADS[name]) or settings
    if generator := head.get("anchor_generator"):
        # With no objects to choose them by, any levels will do.
        generator = {**generator, "strides": generator.get("strides") or USUAL_STRIDES}
    elif head.get("strides"):
        generator = dict(type=MlvlPointGenerator, strides=head["strides"])
    else:
        raise GmiouError(f"the config's {name} has no anchor_generator or strides: name another")
    return generator, settings.get("assigner")


def _build_assigner(settings: Any) -> Any:
    assigner = TASK_UTILS.build(settings)
    calculator = type_name(settings.get("iou_calculator") or {})
    stock = type(assigner) is MaxIoUAssigner and assigner.gt_max_assign_all
    if not (stock and calculator in CALCULATORS and isinstance(assigner.neg_iou_thr, float)):
        return assigner
    # The same rule, without a matrix of all anchors by all objects.
    names = "pos_iou_thr", "neg_iou_thr", "min_pos_iou", "match_low_quality"
    options = {name: getattr(assigner, name) for name in names}
    return RotatedMaxIoUAssigner(**options, overlap=CALCULATORS[calculator])


class _GivenLevels:
    """MMRotate's ATSS, which also takes the number of anchors on each level."""

    def __init__(self, assigner: Any, level_sizes: list[int]) -> None:
        self._assigner, self._level_sizes = assigner, level_sizes

    def assign(self, priors: Any, *objects: Any) -> Any:
        return self._assigner.assign(priors, self._level_sizes, *objects)


class Assignment:
    """A model's first stage on an input of `size` px.

    An anchor fits its object if their IoU reaches the assigner's threshold or, where that is not
    fixed, if the object covers its centre. `name` is the assigner's, or None for a head with no
    anchors. Such a head chooses among the points that an object covers, so those are counted.
    """

    def __init__(self, model: Any, size: int) -> None:
        generator, assigner = _first_stage(model)
        self._size, self._assigner, self.name = size, None, None
        with DefaultScope.overwrite_default_scope("mmrotate"):
            grid = TASK_UTILS.build(generator)
            if not isinstance(grid, MlvlPointGenerator):
                if not assigner:
                    raise GmiouError("the config's train_cfg has no assigner: name another")
                self._assigner, self.name = _build_assigner(assigner), type_name(assigner)
        shapes = [(-(-size // y), -(-size // x)) for x, y in grid.strides]
        levels = [get_box_tensor(level) for level in grid.grid_priors(shapes, device="cpu")]
        self._level_sizes, anchors = list(map(len, levels)), torch.cat(levels)
        self._anchors = hbox2rbox(anchors) if anchors.shape[1] == 4 else anchors
        self._max_iou = (
            self._assigner if isinstance(self._assigner, RotatedMaxIoUAssigner) else None
        )
        if isinstance(self._assigner, RotatedATSSAssigner):
            self._assigner = _GivenLevels(self._assigner, self._level_sizes)

    @property
    def rule(self) -> str:
        """When an anchor fits, in words."""
        if not self._max_iou:
            return "the object covers its centre"
        kind = "upright bounds" if self._max_iou.horizontal else "rotated boxes"
        return f"the IoU of their {kind} is at least {self._max_iou.pos_iou_thr:g}"

    def count(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """(2, objects): how many anchors each gets, and how many of those fit it.

        Each image is given as its objects' (N, 4, 2) corners, in the network's pixels.
        """
        counts = [np.zeros((2, 0), np.int64)]
        for polygons in filter(len, images):
            boxes = least_rectangles(polygons)
            # Anchors repeat, so a larger image is taken one input at a time.
            places = (boxes[:, :2] // self._size).clip(0)
            boxes[:, :2] -= places * self._size
            order = np.lexsort(places.T)
            counts.append(np.zeros((2, len(boxes)), np.int64))
            for rows in np.split(order, np.flatnonzero(np.diff(places[order], axis=0).any(1)) + 1):
                counts[-1][:, rows] = self._count(torch.from_numpy(boxes[rows]).float())
        return np.hstack(counts)

    def _count(self, boxes: Tensor) -> np.ndarray:
        if not self._assigner:
            return np.tile([int(_covers(box, self._anchors).sum()) for box in boxes], (2, 1))
        labels = torch.zeros(len(boxes), dtype=torch.long)
        objects = Objects(boxes, labels, labels.bool(), torch.tensor([0, len(boxes)]).int())
        (matched,) = match(self._assigner, self._anchors, self._level_sizes, objects)
        chosen = torch.from_numpy(np.flatnonzero(matched.numpy() >= 0))
        anchors, owners = self._anchors[chosen], matched[chosen].long()
        if rule := self._max_iou:
            ious = ops.box_iou(boxes[owners], anchors, aligned=True, horizontal=rule.horizontal)
            fits = ious >= rule.pos_iou_thr
        else:
            fits = _covers(boxes[owners], anchors)
        return np.stack(
            [np.bincount(each, minlength=len(boxes)) for each in (owners, owners[fits])]
        )


def _covers(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Whether each box, or one box, holds the centre of each anchor."""
    x, y, width, height, angle = boxes.unbind(-1)
    dx, dy, cos, sin = anchors[:, 0] - x, anchors[:, 1] - y, angle.cos(), angle.sin()
    return ((dx * cos + dy * sin).abs() <= width / 2) & ((dy * cos - dx * sin).abs() <= height / 2)
