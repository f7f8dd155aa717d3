"""mmdet's weighting and reduction, for every loss here."""

import torch
from torch import Tensor, nn

from gmiou_mmrotate.functional.options import check_choice

_REDUCTIONS = ("none", "mean", "sum")
_EPS = torch.finfo(torch.float32).eps

AvgFactor = Tensor | float | None


def row_weights(weight: Tensor | None, rows: Tensor) -> Tensor | None:
    """One weight for each row of `rows`, from a weight a row or a weight an element."""
    if weight is None:
        return None
    given = tuple(weight.shape)
    if weight.dim() == rows.dim():
        weight = (weight if weight.is_floating_point() else weight.float()).mean(-1)
    if weight.shape != rows.shape[:-1]:
        raise ValueError(f"a weight of shape {given} does not fit rows of {tuple(rows.shape)}")
    return weight


def blank_unweighted(weight: Tensor | None, *tensors: Tensor) -> list[Tensor]:
    """The tensors with ones in the rows of weight 0, since NaN times 0 would be NaN."""
    if weight is None:
        return list(tensors)
    kept = (weight != 0).unsqueeze(-1)
    one = tensors[0].new_ones(())
    return [torch.where(kept, tensor, one) for tensor in tensors]


class WeightedLoss(nn.Module):
    """A loss with one value a row, and mmdet's `reduction` and `loss_weight`."""

    def __init__(self, reduction: str, loss_weight: float) -> None:
        super().__init__()
        check_choice("reduction", reduction, _REDUCTIONS)
        self.reduction = reduction
        self.loss_weight = loss_weight

    def _reduce(
        self, losses: Tensor, weight: Tensor | None, avg_factor: AvgFactor, override: str | None
    ) -> Tensor:
        reduction = override or self.reduction
        check_choice("reduction_override", reduction, _REDUCTIONS)
        if weight is not None:
            losses = losses * weight
        if reduction == "none":
            return losses * self.loss_weight
        if reduction == "sum":
            if avg_factor is not None:
                raise ValueError("avg_factor needs reduction='mean', not 'sum'")
            return losses.sum() * self.loss_weight
        count = max(losses.numel(), 1) if avg_factor is None else avg_factor + _EPS
        return losses.sum() * (self.loss_weight / count)
