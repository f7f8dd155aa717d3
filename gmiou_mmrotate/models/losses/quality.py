"""The class loss whose scores mean how well a box fits."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gmiou_mmrotate.functional.options import check_choice
from gmiou_mmrotate.functional.pairs import at_least, widen
from gmiou_mmrotate.models.losses.reduction import AvgFactor, WeightedLoss, row_weights


def soft_focal(logits: Tensor, labels: Tensor, power: float) -> Tensor:
    """Cross-entropy times |label − probability|^power. On labels of 0 and 1, the focal loss."""
    # The floor keeps the slope finite at 0 when the power is below 1.
    focus = at_least((labels - logits.sigmoid()).abs(), 1e-12).pow(power)
    return focus * binary_cross_entropy_with_logits(logits, labels, reduction="none")


class IoUFocalLoss(WeightedLoss):
    """The quality focal loss (Li et al., 2020), of `(N, C)` logits against targets in [0, 1].

    As `GMIoURetinaHead`'s `loss_cls`, it makes a positive anchor's target the exact IoU of the box
    that the anchor predicts. That IoU also weights the anchor's box and angle losses.
    """

    def __init__(
        self,
        beta: float = 2.0,
        use_sigmoid: bool = True,
        reduction: str = "mean",
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__(reduction, loss_weight)
        check_choice("use_sigmoid", use_sigmoid, [True])
        if beta < 0:
            raise ValueError(f"beta must not be negative: {beta}")
        self.beta = beta

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: AvgFactor = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        if target.shape != pred.shape:
            raise ValueError("IoUFocalLoss needs a target for each class, as GMIoURetinaHead gives")
        logits = widen(pred)
        losses = soft_focal(logits, target.to(logits.dtype), self.beta).sum(-1)
        return self._reduce(losses, row_weights(weight, pred), avg_factor, reduction_override)
