"""The stand-in for `mmcv._ext`, loaded under that name where mmcv has no compiled ops.

The functions have the signatures of mmcv's C++ entries, some of which fill a tensor in place.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.functional import softplus

from gmiou_mmrotate import ops
from gmiou_mmrotate.errors import GmiouError


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    if ious.numel():
        result = ops.box_iou(boxes1, boxes2, aligned=aligned, mode="iof" if mode_flag else "iou")
        ious.copy_(result.view_as(ious))


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    return ops.nms(dets[:, :5], scores, iou_threshold, labels if multi_label else None)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    from torchvision.ops import nms as upright_nms

    boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    return upright_nms(boxes.float(), scores.float(), iou_threshold)


def _focal_terms(
    logits: Tensor, target: Tensor, weight: Tensor, alpha: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Where each class is the true one, the logit of the wrong answer, and the weight."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    true = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    scale = torch.full_like(logits, 1 - alpha).masked_fill_(true, alpha)
    if weight.numel():
        # The background, numbered after the classes, has no weight of its own.
        scale *= torch.cat([weight, weight.new_ones(1)])[target, None]
    return true, torch.where(true, -logits, logits), scale


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    _, wrong, scale = _focal_terms(input, target, weight, alpha)
    output.copy_(scale * wrong.sigmoid() ** gamma * softplus(wrong))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    true, wrong, scale = _focal_terms(input, target, weight, alpha)
    miss = wrong.sigmoid()
    slope = scale * miss**gamma * (gamma * (1 - miss) * softplus(wrong) + miss)
    grad_input.copy_(torch.where(true, -slope, slope))


def get_compiler_version() -> str:
    return "none (gmiou_mmrotate's stand-in)"


get_compiling_cuda_version = get_compiler_version


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        raise GmiouError(
            f"mmcv's op {name} is not compiled, and gmiou_mmrotate has no stand-in for it; install "
            "an mmcv with compiled ops, such as conda-forge's (conda install -c conda-forge mmcv)"
        )

    return missing
