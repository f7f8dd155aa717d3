"""The KFIoU loss (Yang et al., 2023)."""

from torch import Tensor

from gmiou_mmrotate.functional import gaussian
from gmiou_mmrotate.functional.options import (
    check_choice,
)
from gmiou_mmrotate.functional.pairs import Pair
from gmiou_mmrotate.models.losses.base import RotatedBoxLoss
from gmiou_mmrotate.models.losses.forms import FORMS


class KFIoULoss(RotatedBoxLoss):
    """The Kalman filter IoU loss, with `GMIoULoss`'s forms. 1 − KFIoU is 2/3 at a perfect match."""

    def __init__(
        self,
        fun: str = "none",
        centre_term: str | None = "smooth_l1",
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__(centre_term, reduction, loss_weight)
        check_choice("fun", fun, list(FORMS))
        self.fun = fun

    def pair_loss(self, pair: Pair) -> Tensor:
        return FORMS[self.fun](gaussian.kfiou(pair))
