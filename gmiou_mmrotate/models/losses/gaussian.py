"""Losses on the distance between two boxes' Gaussians."""

from torch import Tensor

from gmiou_mmrotate.functional import gaussian
from gmiou_mmrotate.functional.options import (
    check_choice,
    check_positive,
)
from gmiou_mmrotate.functional.pairs import Pair, safe_sqrt
from gmiou_mmrotate.models.losses.base import RotatedBoxLoss


class GaussianLoss(RotatedBoxLoss):
    """GWD, KLD or ProbIoU, with the options and defaults of MMRotate's `GDLoss`.

    Args:
        loss_type: "gwd", "kld" or "probiou".
        fun: What is applied to the distance: "log1p", "sqrt" or "none". "auto" is "none" for
            ProbIoU and else "log1p".
        tau: From 1 up, the loss is 1 − 1 / (tau + fun(distance)); below 1, fun(distance).
        alpha: For GWD and KLD, the weight of the shapes against the centres.
        normalize: For GWD, divide by the boxes' size.
        sqrt: KLD's distance is the divergence's root, and ProbIoU's is Hellinger's. False gives
            the divergence itself, and Bhattacharyya's distance.
    """

    def __init__(
        self,
        loss_type: str = "kld",
        fun: str = "auto",
        tau: float = 0.0,
        alpha: float = 1.0,
        normalize: bool = True,
        sqrt: bool = True,
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__(None, reduction, loss_weight)
        check_choice("loss_type", loss_type, ("gwd", "kld", "probiou"))
        if fun == "auto":
            fun = "none" if loss_type == "probiou" else "log1p"
        check_choice("fun", fun, ("log1p", "sqrt", "none"))
        check_positive("alpha", alpha)
        self.loss_type = loss_type
        self.fun = fun
        self.tau = tau
        self.alpha = alpha
        self.normalize = normalize
        self.sqrt = sqrt

    def _distance(self, pair: Pair) -> Tensor:
        if self.loss_type == "gwd":
            return gaussian.gwd(pair, self.alpha, self.normalize)
        if self.loss_type == "probiou":
            return gaussian.hellinger(pair) if self.sqrt else gaussian.bhattacharyya(pair)
        divergence = gaussian.kld(pair, self.alpha)
        return safe_sqrt(divergence) if self.sqrt else divergence

    def pair_loss(self, pair: Pair) -> Tensor:
        distance = self._distance(pair)
        if self.fun != "none":
            distance = distance.log1p() if self.fun == "log1p" else safe_sqrt(distance)
        return 1 - 1 / (self.tau + distance) if self.tau >= 1 else distance
