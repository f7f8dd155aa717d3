"""What every rotated-box loss shares: its two calling conventions and its centre term."""

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.nn.functional import smooth_l1_loss

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.functional.gaussian import mahalanobis
from gmiou_mmrotate.functional.options import check_choice
from gmiou_mmrotate.functional.pairs import Pair, area, pair_up, widen
from gmiou_mmrotate.models.losses.reduction import (
    AvgFactor,
    WeightedLoss,
    blank_unweighted,
    row_weights,
)

_SMOOTH_L1_BETA = 1 / 9

# torch 2.0 has no `torch.compiler`.
_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


def _readable(tensor: Tensor) -> bool:
    """Whether the host may look at this tensor's values now."""
    if tensor.is_meta or isinstance(tensor, FakeTensor):
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _look_encoded(pred: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    """Whether these are offsets from anchors, whose sides are logarithms and so can be negative.

    A prediction's negative side proves nothing alone: RTMDet's decoded boxes have them.
    """
    (counted,) = blank_unweighted(weight, target)
    if (counted[..., 2:4] < 0).any():
        return True
    # A level may hold no object. Its many targets are then zeros, and the predictions tell:
    # decoded ones spread over the image, offsets stay near 0 on either side.
    background = pred[(target == 0).all(-1)]
    return len(background) >= 9 and bool(
        (background[:, :2].abs() < 4).all() and (background[:, 2:4] < 0).any()
    )


class RotatedBoxLoss(WeightedLoss):
    """A loss on `(..., 5)` boxes. A subclass supplies `pair_loss`.

    Args:
        centre_term: What is added to pull the centres together: "smooth_l1", "mahalanobis"
            (ln(1 + dᵀ Σt⁻¹ d)) or None.
    """

    def __init__(
        self, centre_term: str | None = None, reduction: str = "mean", loss_weight: float = 1.0
    ) -> None:
        super().__init__(reduction, loss_weight)
        check_choice("centre_term", centre_term, (None, "smooth_l1", "mahalanobis"))
        self.centre_term = centre_term
        self._input_checked = False

    def pair_loss(self, pair: Pair) -> Tensor:
        """The `(...)` loss of each pair of boxes, without the centre term."""
        raise NotImplementedError

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: AvgFactor = None,
        reduction_override: str | None = None,
        pred_decode: Tensor | None = None,
        targets_decode: Tensor | None = None,
    ) -> Tensor:
        """The loss, with mmdet's weighting and reduction.

        `pred` and `target` are decoded boxes, or, as for MMRotate's `KFLoss`, offsets from anchors
        with the boxes in `pred_decode` and `targets_decode`. Boxes whose weight is 0 add exactly
        0, even if they hold NaN.
        """
        weight = row_weights(weight, pred)
        box, centre = self._rows(pred, target, weight, pred_decode, targets_decode)
        losses = box if centre is None else box + centre
        return self._reduce(losses, weight, avg_factor, reduction_override)

    def terms(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: AvgFactor = None,
        reduction_override: str | None = None,
        pred_decode: Tensor | None = None,
        targets_decode: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """What `forward` sums: "loss_bbox" and, where there is a centre term, "loss_centre"."""
        weight = row_weights(weight, pred)
        box, centre = self._rows(pred, target, weight, pred_decode, targets_decode)
        terms = {"loss_bbox": self._reduce(box, weight, avg_factor, reduction_override)}
        if centre is not None:
            terms["loss_centre"] = self._reduce(centre, weight, avg_factor, reduction_override)
        return terms

    def _rows(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None,
        pred_decode: Tensor | None,
        targets_decode: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        if pred_decode is not None and targets_decode is not None:
            error = widen(pred[..., :2]) - target[..., :2]
            error, *boxes = blank_unweighted(weight, error, pred_decode, targets_decode)
            pair = pair_up(*boxes)
        elif pred_decode is None and targets_decode is None:
            error = None
            pair = pair_up(*blank_unweighted(weight, pred, target))
            self._check_decoded_once(pred, target, weight)
        else:
            raise ValueError("give both pred_decode and targets_decode, or neither")
        return self.pair_loss(pair), self._centre_loss(pair, error)

    def _centre_loss(self, pair: Pair, encoded_error: Tensor | None) -> Tensor | None:
        if self.centre_term is None:
            return None
        if self.centre_term == "mahalanobis":
            return mahalanobis(pair, pair.target, pair.target_angle).log1p()
        if encoded_error is None:
            error = pair.offset(pair.target_angle) * area(pair.target).rsqrt()
        else:
            error = encoded_error.movedim(-1, 0).contiguous()
        goal = torch.zeros_like(error)
        return smooth_l1_loss(error, goal, reduction="none", beta=_SMOOTH_L1_BETA).sum(0)

    def _check_decoded_once(self, pred: Tensor, target: Tensor, weight: Tensor | None) -> None:
        if _is_compiling() or self._input_checked or not _readable(target):
            return
        pred, target = torch.broadcast_tensors(pred.detach(), target)
        if _look_encoded(pred, target, weight):
            raise GmiouError(
                f"{type(self).__name__} needs decoded boxes, but sides are negative, as in encoded "
                "offsets: set reg_decoded_bbox=True in the head, or pass pred_decode and "
                "targets_decode (loss_bbox_type='kfiou')"
            )
        self._input_checked = True
