"""The rotated-box losses. They need torch alone; `RotatedBoxLoss` says how they are called."""

import torch
from torch import Tensor

from gmiou_mmrotate.functional import gaussian, overlap
from gmiou_mmrotate.functional.options import (
    check_choice,
    check_gmiou,
    check_penalty,
    check_pixels,
    check_positive,
)
from gmiou_mmrotate.functional.pairs import Pair, at_least, safe_sqrt
from gmiou_mmrotate.models.losses.base import RotatedBoxLoss

# What `fun` makes of a measure that is greatest at a perfect match.
_FORMS = {
    "none": lambda x: 1 - x,
    "ln": lambda x: -x.log(),
    "exp": lambda x: torch.expm1(1 - x),
    "sqrt": lambda x: safe_sqrt(1 - x),
}


def _overlap_loss(iou: Tensor, fun: str) -> Tensor:
    # Unlike the Gaussian measures, an overlap can be exactly 0.
    return _FORMS[fun](at_least(iou, 1e-6) if fun == "ln" else iou)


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
        check_choice("fun", fun, list(_FORMS))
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
            return _FORMS[self.fun](ratio)
        if self.fun == "ln":
            return decay - ratio.log()
        return _FORMS[self.fun](ratio * (-decay).exp())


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
        check_choice("fun", fun, list(_FORMS))
        self.fun = fun

    def pair_loss(self, pair: Pair) -> Tensor:
        return _FORMS[self.fun](gaussian.kfiou(pair))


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
        check_choice("fun", fun, list(_FORMS))
        self.penalty = penalty
        self.fun = fun

    def pair_loss(self, pair: Pair) -> Tensor:
        iou, cost = overlap.iou_and_penalty(pair, self.penalty)
        loss = _overlap_loss(iou, self.fun)
        return loss if cost is None else loss + cost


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
        check_choice("fun", fun, list(_FORMS))
        self.pixels = pixels
        self.fun = fun

    def pair_loss(self, pair: Pair) -> Tensor:
        return _overlap_loss(overlap.piou(pair, self.pixels), self.fun)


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
