"""Measures that take a box for a Gaussian, with covariance R diag(w²/4, h²/4) Rᵀ.

Each is a closed form made of terms that are never negative, so nothing cancels and no matrix is
built or inverted.
"""

import math

import torch
from torch import Tensor

from gmiou_mmrotate.functional.pairs import Pair, area, safe_sqrt, squared_length


def summed_area(pair: Pair) -> Tensor:
    """The area of the Gaussian whose covariance is Σp + Σt, that is 4 √det(Σp + Σt).

    Sides add in quadrature where the boxes are parallel or crossed, and so do those two areas.
    """
    w, h = pair.pred.hypot(pair.target_both_ways()).unbind(1)
    return torch.hypot(*(w * h * pair.turn()).unbind())


def separation(pair: Pair, summed: Tensor) -> Tensor:
    """dᵀ (Σp + Σt)⁻¹ d for the offset d between the centres, given `summed_area(pair)`."""
    of_pred = pair.offset(pair.pred_angle) * pair.pred.flip(0)
    of_target = pair.offset(pair.target_angle) * pair.target.flip(0)
    return 4 * squared_length(torch.cat((of_pred, of_target)) / summed)


def mahalanobis(pair: Pair, sides: Tensor, angle: Tensor) -> Tensor:
    """dᵀ Σ⁻¹ d for the box of the pair that has these sides and this angle."""
    return 4 * squared_length(pair.offset(angle) / sides)


def kfiou(pair: Pair) -> Tensor:
    area_p, area_t = area(pair.pred), area(pair.target)
    product = area_p * area_t / summed_area(pair)
    return product / (area_p + area_t - product)


def _mixture_area(pair: Pair, beta: float) -> Tensor:
    """The area for the covariance β Σp + (1 − β) Σt + β (1 − β) d dᵀ."""
    shrunk = Pair(math.sqrt(beta) * pair.pred, math.sqrt(1 - beta) * pair.target, *pair[2:])
    summed = summed_area(shrunk)
    return summed * (1 + beta * (1 - beta) * separation(shrunk, summed)).sqrt()


def gmiou_factors(
    pair: Pair, beta: float, normalize: bool, variant: str
) -> tuple[Tensor, Tensor | None]:
    """GMIoU as `ratio * exp(-decay)`, apart so that its logarithm never underflows."""
    area_p, area_t = area(pair.pred), area(pair.target)
    summed = summed_area(pair)
    union = _mixture_area(pair, beta) if variant == "mixture" else area_t.lerp(area_p, beta)
    ratio = area_p * (2 * area_t if normalize else area_t) / (summed * union)
    return ratio, separation(pair, summed) if variant == "centred" else None


def gwd(pair: Pair, alpha: float, normalize: bool) -> Tensor:
    facing, share = pair.target_both_ways(), pair.turn().square()
    near, far = (pair.pred - facing).square().sum(1), (pair.pred + facing).square().sum(1)
    coupling = (share * (pair.pred * facing).sum(1).square()).sum(0).sqrt()
    # The usual trace − 2 coupling, times its conjugate and divided by it.
    shape = (share * near * far).sum(0) / ((near + far).sum(0) + 8 * coupling)
    distance = safe_sqrt(squared_length(pair.shift / pair.unit) + alpha**2 * shape)
    if normalize:
        return distance / area(pair.pred * pair.target).pow(0.25)
    return distance * pair.unit


def kld(pair: Pair, alpha: float) -> Tensor:
    w_ratio, h_ratio = (pair.target_both_ways() / pair.pred).unbind(1)
    aspect = squared_length((w_ratio - h_ratio) * pair.turn())
    centre = mahalanobis(pair, pair.pred, pair.pred_angle) / alpha**2
    area_ratio = area(pair.target / pair.pred)
    return (centre + aspect) / 2 + (area_ratio - 1 - area_ratio.log())


def bhattacharyya(pair: Pair) -> Tensor:
    """With the variances of a uniform box, w²/12 and h²/12, as ProbIoU has them."""
    summed = summed_area(pair)
    geometric_mean = area(pair.pred * pair.target).sqrt()
    return 0.75 * separation(pair, summed) + (summed / (2 * geometric_mean)).log()


def hellinger(pair: Pair) -> Tensor:
    return safe_sqrt(-torch.expm1(-bhattacharyya(pair)))
