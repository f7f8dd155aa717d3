"""Measures that take a box for a Gaussian, with covariance R diag(w²/4, h²/4) Rᵀ.

Each is a closed form made of terms that are never negative, so nothing cancels and no matrix is
built or inverted.
"""

import math

import torch
from torch import Tensor

from gmiou_mmrotate.functional.pairs import Pair, safe_sqrt


def summed_area(pair: Pair) -> Tensor:
    """The area of the Gaussian whose covariance is Σp + Σt, that is 4 √det(Σp + Σt)."""
    wp2, hp2, wt2, ht2 = torch.stack((pair.wp, pair.hp, pair.wt, pair.ht)).square().unbind()
    parallel, crossed = (wp2 + wt2) * (hp2 + ht2), (wp2 + ht2) * (hp2 + wt2)
    return (parallel * pair.cos.square() + crossed * pair.sin.square()).sqrt()


def separation(pair: Pair, summed: Tensor) -> Tensor:
    """dᵀ (Σp + Σt)⁻¹ d for the offset d between the centres, given `summed_area(pair)`."""
    up, vp = pair.offset_in_pred_frame()
    terms = torch.stack((pair.hp * up, pair.wp * vp, pair.ht * pair.u, pair.wt * pair.v))
    return 4 * (terms / summed).square().sum(0)


def mahalanobis(u: Tensor, v: Tensor, w: Tensor, h: Tensor) -> Tensor:
    """dᵀ Σ⁻¹ d for one box of sides (w, h), with d = (u, v) in its frame."""
    return 4 * ((u / w).square() + (v / h).square())


def kfiou(pair: Pair) -> Tensor:
    area_p, area_t = pair.wp * pair.hp, pair.wt * pair.ht
    product = area_p * area_t / summed_area(pair)
    return product / (area_p + area_t - product)


def _mixture_area(pair: Pair, beta: float) -> Tensor:
    """The area for the covariance β Σp + (1 − β) Σt + β (1 − β) d dᵀ."""
    p, t = math.sqrt(beta), math.sqrt(1 - beta)
    shrunk = Pair(p * pair.wp, p * pair.hp, t * pair.wt, t * pair.ht, *pair[4:])
    summed = summed_area(shrunk)
    return summed * (1 + beta * (1 - beta) * separation(shrunk, summed)).sqrt()


def gmiou_factors(
    pair: Pair, beta: float, normalize: bool, variant: str
) -> tuple[Tensor, Tensor | None]:
    """GMIoU as `ratio * exp(-decay)`, apart so that its logarithm never underflows."""
    area_p, area_t = pair.wp * pair.hp, pair.wt * pair.ht
    summed = summed_area(pair)
    union = (
        _mixture_area(pair, beta) if variant == "mixture" else beta * area_p + (1 - beta) * area_t
    )
    ratio = area_p * area_t / summed / union
    decay = separation(pair, summed) if variant == "centred" else None
    return 2 * ratio if normalize else ratio, decay


def gwd(pair: Pair, alpha: float, normalize: bool) -> Tensor:
    # Over the two ways to match the sides: parallel, then crossed.
    w, h = torch.stack((pair.wt, pair.ht)), torch.stack((pair.ht, pair.wt))
    share = torch.stack((pair.cos, pair.sin)).square()
    near = (pair.wp - w).square() + (pair.hp - h).square()
    far = (pair.wp + w).square() + (pair.hp + h).square()
    coupling = (share * (pair.wp * w + pair.hp * h).square()).sum(0).sqrt()
    # The usual trace − 2 coupling, times its conjugate and divided by it.
    shape = (share * near * far).sum(0) / ((near + far).sum(0) + 8 * coupling)
    distance = safe_sqrt(pair.u.square() + pair.v.square() + alpha**2 * shape)
    if normalize:
        return distance / (pair.wp * pair.hp * pair.wt * pair.ht).pow(0.25)
    return distance * pair.unit


def kld(pair: Pair, alpha: float) -> Tensor:
    parallel = (pair.wt / pair.wp - pair.ht / pair.hp) * pair.cos
    crossed = (pair.ht / pair.wp - pair.wt / pair.hp) * pair.sin
    area_ratio = pair.wt * pair.ht / (pair.wp * pair.hp)
    centre = mahalanobis(*pair.offset_in_pred_frame(), pair.wp, pair.hp) / alpha**2
    return (centre + parallel.square() + crossed.square()) / 2 + (area_ratio - 1 - area_ratio.log())


def bhattacharyya(pair: Pair) -> Tensor:
    """With the variances of a uniform box, w²/12 and h²/12, as ProbIoU has them."""
    summed = summed_area(pair)
    geometric_mean = (pair.wp * pair.hp * pair.wt * pair.ht).sqrt()
    return 0.75 * separation(pair, summed) + (summed / (2 * geometric_mean)).log()


def hellinger(pair: Pair) -> Tensor:
    return safe_sqrt(-torch.expm1(-bhattacharyya(pair)))
