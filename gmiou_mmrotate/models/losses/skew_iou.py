"""The loss on exact rotated IoU."""

from torch import Tensor

from gmiou_mmrotate.functional import overlap
from gmiou_mmrotate.functional.options import (
    check_choice,
    check_penalty,
)
from gmiou_mmrotate.functional.pairs import Pair
from gmiou_mmrotate.models.losses.base import RotatedBoxLoss
from gmiou_mmrotate.models.losses.forms import FORMS, overlap_loss


class SkewIoULoss(RotatedBoxLoss):
    """One of `GMIoULoss`'s forms of exact IoU, plus a penalty.

    Args:
        penalty: "giou", "diou", "ciou", "eiou" or None. With neither a penalty nor a centre term,
            boxes that do not meet have no gradient.
    """

    def __init__(
        self,
        penalty: str | None = None,
        fun: str = "none",
        centre_term: str | None = None,
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__(centre_term, reduction, loss_weight)
        check_penalty(penalty)
        check_choice("fun", fun, list(FORMS))
        self.penalty = penalty
        self.fun = fun

    def pair_loss(self, pair: Pair) -> Tensor:
        iou, cost = overlap.iou_and_penalty(pair, self.penalty)
        loss = overlap_loss(iou, self.fun)
        return loss if cost is None else loss + cost
