"""How well a config's anchors fit objects."""

from typing import Any

import mmrotate.models  # noqa: F401  (registers the anchor generators)
import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.registry import DefaultScope
from mmrotate.registry import TASK_UTILS
from torch import Tensor

from gmiou_mmrotate import ops
from gmiou_mmrotate.errors import GmiouError

_BOXES_AT_ONCE = 4096
_AROUND = torch.tensor([(0, 0), (0, 1), (1, 0), (1, 1)])


class AnchorGrid:
    """The anchors that a generator's config lays on an input of `size` px."""

    def __init__(self, generator: Any, size: int) -> None:
        with DefaultScope.overwrite_default_scope("mmrotate"):
            built = TASK_UTILS.build(generator)
        shapes = [(-(-size // y), -(-size // x)) for x, y in built.strides]
        levels = [get_box_tensor(level) for level in built.grid_priors(shapes, device="cpu")]
        if levels[0].shape[-1] != 5:
            raise GmiouError("the config's anchor_generator makes no rotated anchors: name another")
        self.levels = [a.view(*shape, -1, 5) for a, shape in zip(levels, shapes, strict=True)]
        self._strides = torch.tensor(built.strides)

    def best_iou(self, boxes: Tensor, horizontal: bool) -> Tensor:
        """Each box's IoU with its best anchor, of those at the four places around it on a level."""
        parts = [self._best_iou(part, horizontal) for part in boxes.split(_BOXES_AT_ONCE)]
        return torch.cat(parts) if len(boxes) else boxes.new_zeros(0)

    def _best_iou(self, boxes: Tensor, horizontal: bool) -> Tensor:
        near = []
        for level, stride in zip(self.levels, self._strides, strict=True):
            places = ((boxes[:, :2] - level[0, 0, 0, :2]) / stride).floor().long()
            x, y = (places[:, None] + _AROUND).unbind(-1)
            rows, columns = level.shape[:2]
            near.append(level[y.clamp(0, rows - 1), x.clamp(0, columns - 1)].flatten(1, 2))
        anchors = torch.cat(near, dim=1)
        repeated = boxes.repeat_interleave(anchors.shape[1], dim=0)
        ious = ops.box_iou(repeated, anchors.flatten(0, 1), aligned=True, horizontal=horizontal)
        return ious.view(anchors.shape[:2]).amax(1)
