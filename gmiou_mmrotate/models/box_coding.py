"""The log-covariance coder, and any `bbox_coder` as functions of plain `(N, 5)` tensors."""

import math
from dataclasses import dataclass
from typing import Any

from mmdet.structures.bbox import get_box_tensor
from mmrotate.models.task_modules import DeltaXYWHTRBBoxCoder
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor

from gmiou_mmrotate.functional.boxes import long_edge
from gmiou_mmrotate.functional.coders import LogCovarianceOffsets, OffsetCoder
from gmiou_mmrotate.functional.options import check_choice
from gmiou_mmrotate.models.overrides import overridden


class LogCovarianceCoder:
    """Boxes as `(dx, dy, s, u, v)`, for our head and for MMRotate's anchor heads.

    With a square anchor of side `a` and `r = √(u² + v²)`, the box has the sides `a·exp(s ± r)`
    and the angle `atan2(v, u) / 2`.
    """

    encode_size = 5

    def __init__(self, angle_version: str = "le90", use_box_type: bool = True) -> None:
        check_choice("angle_version", angle_version, ["le90"])
        self.angle_version, self.use_box_type = angle_version, use_box_type

    def encode(self, bboxes: Any, gt_bboxes: Any) -> Tensor:
        return LogCovarianceOffsets().encode(get_box_tensor(bboxes), get_box_tensor(gt_bboxes))

    def decode(self, bboxes: Any, pred_bboxes: Tensor, max_shape: Any = None) -> Any:
        """As in MMRotate's coders, `max_shape` clips no rotated box."""
        boxes = long_edge(LogCovarianceOffsets().decode(get_box_tensor(bboxes), pred_bboxes))
        return RotatedBoxes(boxes, clone=False) if self.use_box_type else boxes


@dataclass(frozen=True)
class _AnyCoder:
    coder: Any

    def encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        return self.coder.encode(RotatedBoxes(anchors, clone=False), RotatedBoxes(boxes))

    def decode(self, anchors: Tensor, offsets: Tensor) -> Tensor:
        return get_box_tensor(self.coder.decode(RotatedBoxes(anchors, clone=False), offsets))


def on_tensors(coder: Any) -> OffsetCoder | LogCovarianceOffsets | _AnyCoder:
    """`coder` itself or, for ours and MMRotate's usual one, an equal that a CUDA graph can hold."""
    if type(coder) is LogCovarianceCoder:
        return LogCovarianceOffsets()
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
