"""The GMIoU loss (doi:10.25236/AJCIS.2023.060409)."""

from torch import Tensor

from gmiou_mmrotate.functional import gaussian
from gmiou_mmrotate.functional.options import (
    check_choice,
    check_gmiou,
)
from gmiou_mmrotate.functional.pairs import Pair
from gmiou_mmrotate.models.losses.base import RotatedBoxLoss
from gmiou_mmrotate.models.losses.forms import FORMS


class GMIoULoss(RotatedBoxLoss):
    """The Gaussian mixture IoU loss; `functional.gmiou` explains `beta`, `normalize`, `variant`.

    Args:
        fun: "none" (1 − x), "ln" (−ln x), "exp" (exp(1 − x) − 1) or "sqrt" (√(1 − x)). "auto" is
            "ln" for the centred variant, whose other forms go flat far away, and else "none".
        centre_term: "auto" is "smooth_l1" for the paper's variant and None for the other two.
    """

    def __init__(
        self,
        fun: str = "auto",
        beta: float = 0.5,
        normalize: bool = True,
        variant: str = "paper",
        centre_term: str | None = "auto",
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        check_gmiou(beta, variant)
        if fun == "auto":
            fun = "ln" if variant == "centred" else "none"
        check_choice("fun", fun, list(FORMS))
        if centre_term == "auto":
            centre_term = "smooth_l1" if variant == "paper" else None
        super().__init__(centre_term, reduction, loss_weight)
        self.fun = fun
        self.beta = beta
        self.normalize = normalize
        self.variant = variant

    def pair_loss(self, pair: Pair) -> Tensor:
        ratio, decay = gaussian.gmiou_factors(pair, self.beta, self.normalize, self.variant)
        if decay is None:
            return FORMS[self.fun](ratio)
        if self.fun == "ln":
            return decay - ratio.log()
        return FORMS[self.fun](ratio * (-decay).exp())
