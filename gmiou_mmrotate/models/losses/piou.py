"""The Pixels-IoU loss (Chen et al., 2020)."""

from torch import Tensor

from gmiou_mmrotate.functional import overlap
from gmiou_mmrotate.functional.options import (
    check_choice,
    check_pixels,
)
from gmiou_mmrotate.functional.pairs import Pair
from gmiou_mmrotate.models.losses.base import RotatedBoxLoss
from gmiou_mmrotate.models.losses.forms import FORMS, overlap_loss


class PIoULoss(RotatedBoxLoss):
    """One of `GMIoULoss`'s forms of `functional.piou`. Its cost grows with `pixels` squared."""

    def __init__(
        self,
        pixels: int = 8,
        fun: str = "ln",
        centre_term: str | None = None,
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__(centre_term, reduction, loss_weight)
        check_pixels(pixels)
        check_choice("fun", fun, list(FORMS))
        self.pixels = pixels
        self.fun = fun

    def pair_loss(self, pair: Pair) -> Tensor:
        return overlap_loss(overlap.piou(pair, self.pixels), self.fun)
