"""A config's `bbox_coder`, as functions of plain `(N, 5)` tensors."""

import math
from dataclasses import dataclass
from typing import Any

from mmdet.structures.bbox import get_box_tensor
from mmrotate.models.task_modules import DeltaXYWHTRBBoxCoder
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor

from gmiou_mmrotate.functional.coders import OffsetCoder
from gmiou_mmrotate.models.overrides import overridden


@dataclass(frozen=True)
class _AnyCoder:
    coder: Any

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        return self.coder.encode(RotatedBoxes(anchors, clone=False), RotatedBoxes(boxes))

    def decode(self, anchors: Tensor, offsets: Tensor) -> Tensor:
        return get_box_tensor(self.coder.decode(RotatedBoxes(anchors, clone=False), offsets))


def on_tensors(coder: Any) -> OffsetCoder | _AnyCoder:
    """`coder` itself or, for MMRotate's usual one, its equal that a CUDA graph can hold."""
    if (
        not isinstance(coder, DeltaXYWHTRBBoxCoder)
        or overridden(coder, DeltaXYWHTRBBoxCoder, ("encode", "decode"))
        or coder.angle_version != "le90"
        or coder.add_ctr_clamp
        or any(coder.means)
    ):
        return _AnyCoder(coder)
    *scales, angle_scale = coder.stds
    angle_scale *= coder.norm_factor * math.pi if coder.norm_factor else 1
    return OffsetCoder((*scales, angle_scale), coder.edge_swap, coder.proj_xy)
