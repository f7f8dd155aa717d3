"""The sigmoid focal loss."""

import torch
from torch import Tensor
from torch.nn.functional import softplus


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
