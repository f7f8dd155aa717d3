"""The measures as functions of boxes: two `(..., 5)` tensors that broadcast in, `(...)` out.

All are differentiable, and are computed and returned in float32 unless given float64.
"""

from torch import Tensor

from gmiou_mmrotate.functional import gaussian, overlap
from gmiou_mmrotate.functional.options import (
    check_gmiou,
    check_penalty,
    check_pixels,
    check_positive,
)
from gmiou_mmrotate.functional.pairs import pair_up


def gmiou(
    pred: Tensor, target: Tensor, beta: float = 0.5, normalize: bool = True, variant: str = "paper"
) -> Tensor:
    """Gaussian mixture IoU (doi:10.25236/AJCIS.2023.060409), in (0, 1] by default.

    Args:
        beta: The prediction's share of the mixture. Only at 1/2 is a perfect match the maximum.
        normalize: Double the paper's Eq. 11, which peaks at 1/2.
        variant: "paper" does not see the centres. "mixture" divides by the mixture's true area,
            which grows with their distance. "centred" multiplies by exp(-dᵀ (Σp + Σt)⁻¹ d).
    """
    check_gmiou(beta, variant)
    ratio, decay = gaussian.gmiou_factors(pair_up(pred, target), beta, normalize, variant)
    return ratio if decay is None else ratio * (-decay).exp()


def kfiou(pred: Tensor, target: Tensor) -> Tensor:
    """Kalman filter IoU (Yang et al., 2023), in (0, 1/3]. It does not see the centres."""
    return gaussian.kfiou(pair_up(pred, target))


def skew_iou(pred: Tensor, target: Tensor, penalty: str | None = None) -> Tensor:
    """Exact IoU, less the penalty "giou", "diou", "ciou" or "eiou" if one is named.

    The rectangle that encloses both boxes is taken along the target's axes.
    """
    check_penalty(penalty)
    iou, cost = overlap.iou_and_penalty(pair_up(pred, target), penalty)
    return iou if cost is None else iou - cost


def piou(pred: Tensor, target: Tensor, pixels: int = 8) -> Tensor:
    """Pixels-IoU (Chen et al., 2020), counted on `pixels` x `pixels` soft pixels of the target."""
    check_pixels(pixels)
    return overlap.piou(pair_up(pred, target), pixels)


def probiou(pred: Tensor, target: Tensor) -> Tensor:
    """One less the Hellinger distance (Llerena et al., 2021), in [0, 1]."""
    return 1 - gaussian.hellinger(pair_up(pred, target))


def gwd(pred: Tensor, target: Tensor, alpha: float = 1.0, normalize: bool = True) -> Tensor:
    """The Gaussian Wasserstein distance (Yang et al., 2021), 0 at a perfect match.

    Args:
        alpha: The weight of the shapes against the centres.
        normalize: Divide by the geometric mean of the four sides.
    """
    check_positive("alpha", alpha)
    return gaussian.gwd(pair_up(pred, target), alpha, normalize)


def kld(pred: Tensor, target: Tensor, alpha: float = 1.0) -> Tensor:
    """The Kullback-Leibler divergence KL(target ‖ pred) (Yang et al., 2021), 0 at a perfect match.

    Args:
        alpha: The weight of the shapes against the centres.
    """
    check_positive("alpha", alpha)
    return gaussian.kld(pair_up(pred, target), alpha)
