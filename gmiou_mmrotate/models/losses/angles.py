"""Losses on angle codes."""

import torch
from torch import Tensor

from gmiou_mmrotate.functional.pairs import widen
from gmiou_mmrotate.models.coders import (
    CSLAngleCoder,
    DCLCoder,
    QuarterDCLCoder,
    QuarterPhaseCoder,
    QuarterTurnCoder,
)
from gmiou_mmrotate.models.losses.quality import soft_focal
from gmiou_mmrotate.models.losses.reduction import (
    AvgFactor,
    WeightedLoss,
    blank_unweighted,
    row_weights,
)

# Up to this aspect ratio a target counts as square.
_SQUARE_ASPECT = 1.5


class AngleCodeLoss(WeightedLoss):
    """Cross-entropy times |label − probability|^gamma: on labels of 0 and 1, the focal loss.

    Args:
        adarsw: Weight each row by |sin(angle error)|, with the error doubled for square targets.
        square_focus: Weight each row by min(1, 1.5 / aspect ratio) to this power, so that long
            targets, whose angle the box loss already learns, count for less. 0 turns it off.
    """

    def __init__(
        self,
        gamma: float = 2.0,
        adarsw: bool = False,
        square_focus: float = 0.0,
        reduction: str = "mean",
        loss_weight: float = 0.5,
    ) -> None:
        super().__init__(reduction, loss_weight)
        if gamma < 0 or square_focus < 0:
            raise ValueError(
                f"gamma and square_focus must not be negative: {gamma}, {square_focus}"
            )
        self.gamma = gamma
        self.adarsw = adarsw
        self.square_focus = square_focus

    def _of_elements(self, logits: Tensor, labels: Tensor) -> Tensor:
        return soft_focal(logits, labels, self.gamma)

    def _over_code(self, losses: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: AvgFactor = None,
        reduction_override: str | None = None,
        pred_angles: Tensor | None = None,
        target_boxes: Tensor | None = None,
    ) -> Tensor:
        """The loss of `(N, n)` logits against their codes. Those whose weight is 0 add 0.

        Args:
            pred_angles: `(N,)`, the decoded logits. `adarsw` needs them.
            target_boxes: `(N, 5)` in long-edge form. `adarsw` and `square_focus` need them.
        """
        weight = row_weights(weight, pred)
        logits = widen(pred)
        logits, labels = blank_unweighted(weight, logits, target.to(logits.dtype))
        losses = self._of_elements(logits, labels)
        if self.adarsw or self.square_focus:
            emphasis = self._emphasis(pred_angles, target_boxes).detach()
            weight = emphasis if weight is None else torch.where(weight != 0, weight * emphasis, 0)
        return self._reduce(self._over_code(losses), weight, avg_factor, reduction_override)

    def _emphasis(self, pred_angles: Tensor | None, target_boxes: Tensor | None) -> Tensor:
        if target_boxes is None:
            raise ValueError("adarsw and square_focus need target_boxes")
        _, _, w, h, angle = widen(target_boxes).unbind(-1)
        long = w > _SQUARE_ASPECT * h
        emphasis = torch.where(long, _SQUARE_ASPECT * h / w, 1).pow(self.square_focus)
        if not self.adarsw:
            return emphasis
        if pred_angles is None:
            raise ValueError("adarsw needs pred_angles")
        error = angle - pred_angles
        return emphasis * torch.where(long, error, 2 * error).sin().abs()


class DCLLoss(AngleCodeLoss):
    """The focal loss on `DCLCoder`'s bits, summed over them."""

    def _over_code(self, losses: Tensor) -> Tensor:
        return losses.sum(-1)


class CSLLoss(AngleCodeLoss):
    """The focal loss on `CSLAngleCoder`'s bins, scaled as if they were DCL's 8 bits."""

    def _over_code(self, losses: Tensor) -> Tensor:
        return 8 * losses.mean(-1)


class PhaseLoss(AngleCodeLoss):
    """The L1 loss on `QuarterPhaseCoder`'s cosine and sine, summed over the two."""

    def __init__(
        self, square_focus: float = 2.0, reduction: str = "mean", loss_weight: float = 0.5
    ) -> None:
        super().__init__(square_focus=square_focus, reduction=reduction, loss_weight=loss_weight)

    def _of_elements(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (logits - labels).abs()

    def _over_code(self, losses: Tensor) -> Tensor:
        return losses.sum(-1)


def check_angle_loss(coder: object, loss: object) -> None:
    """Refuse one of our losses on one of our codes that it does not fit."""
    if not isinstance(loss, AngleCodeLoss):
        return
    if isinstance(coder, QuarterPhaseCoder) and not isinstance(loss, PhaseLoss):
        raise ValueError("QuarterPhaseCoder's code is no label: its loss_angle is PhaseLoss")
    if isinstance(loss, PhaseLoss) and isinstance(
        coder, DCLCoder | QuarterDCLCoder | CSLAngleCoder
    ):
        raise ValueError(f"{type(coder).__name__}'s code is a label: use DCLLoss or CSLLoss")
    if isinstance(coder, QuarterTurnCoder) and loss.adarsw:
        raise ValueError("adarsw needs a code of the half turn")
