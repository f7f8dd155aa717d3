"""Loaded as `mmcv._ext` where mmcv has no compiled ops."""

# ruff: noqa: F401
from collections.abc import Callable
from typing import Any, NoReturn

from gmiou_mmrotate.ops.mmcv_ext.boxes import (
    box_iou_rotated,
    diff_iou_rotated_sort_vertices_forward,
    nms,
    nms_rotated,
)
from gmiou_mmrotate.ops.mmcv_ext.deform_conv import (
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    deform_conv_forward,
)
from gmiou_mmrotate.ops.mmcv_ext.feature_align import (
    rotated_feature_align_backward,
    rotated_feature_align_forward,
)
from gmiou_mmrotate.ops.mmcv_ext.focal_loss import (
    sigmoid_focal_loss_backward,
    sigmoid_focal_loss_forward,
)
from gmiou_mmrotate.ops.mmcv_ext.missing import missing_op
from gmiou_mmrotate.ops.mmcv_ext.roi_align import (
    roi_align_backward,
    roi_align_forward,
    roi_align_rotated_backward,
    roi_align_rotated_forward,
)
from gmiou_mmrotate.ops.mmcv_ext.rotated_filter import (
    active_rotated_filter_backward,
    active_rotated_filter_forward,
)


def get_compiler_version() -> str:
    return "none (gmiou_mmrotate's stand-in)"


get_compiling_cuda_version = get_compiler_version


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        raise missing_op(name)

    return missing
