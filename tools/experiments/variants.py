"""What the training study compares: each variant is a loss, and changes to the head beside it."""

from typing import Any, NamedTuple

from torch import Tensor, zeros_like

from gmiou_mmrotate import RotatedBoxLoss
from gmiou_mmrotate.functional.pairs import Pair


class CentreLoss(RotatedBoxLoss):
    """The centre term alone, so that the search over a loss's weight leaves it as it is."""

    def pair_loss(self, pair: Pair) -> Tensor:
        return zeros_like(pair.unit)


class Variant(NamedTuple):
    """`loss` is the head's `setting`. The search over its weight starts at `weight`."""

    setting: str
    loss: dict[str, Any]
    weight: float
    others: dict[str, Any]

    def head(self, weight: float) -> dict[str, Any]:
        loss = {**self.loss, "loss_weight": weight} if weight else None
        return {**self.others, self.setting: loss}


_NO_CODE = dict(angle_coder=None, loss_angle=None, loss_iou=None)
_CENTRE = dict(type=CentreLoss, centre_term="mahalanobis", loss_weight=1.5)


def _box(name: str, weight: float, **options: Any) -> Variant:
    return Variant("loss_bbox", dict(type=name, **options), weight, _NO_CODE)


def _blind_to_centres(name: str, weight: float, **options: Any) -> Variant:
    loss = dict(type=name, centre_term=None, **options)
    return Variant("loss_bbox", loss, weight, {**_NO_CODE, "loss_iou": _CENTRE})


def _code(coder: str, name: str, **options: Any) -> Variant:
    return Variant("loss_angle", dict(type=name, **options), 0.25, {"angle_coder": {"type": coder}})


BOX_LOSSES = {
    "Smooth L1": _box("mmdet.SmoothL1Loss", 2.0, beta=1 / 9),
    "KFIoU": _blind_to_centres("KFIoULoss", 20.0),
    "GMIoU as printed": _blind_to_centres("GMIoULoss", 20.0, normalize=False),
    "GMIoU normalised": _blind_to_centres("GMIoULoss", 10.0),
    "GMIoU under a root": _blind_to_centres("GMIoULoss", 1.5, fun="sqrt"),
    "GMIoU, mixture": _box("GMIoULoss", 2.0, variant="mixture", fun="sqrt"),
    "GMIoU, centred": _box("GMIoULoss", 2.0, variant="centred", fun="sqrt"),
    "GWD": _box("GaussianLoss", 5.0, loss_type="gwd"),
    "KLD": _box("GaussianLoss", 5.0, loss_type="kld", tau=1.0, sqrt=False),
    "ProbIoU": _box("GaussianLoss", 2.0, loss_type="probiou"),
    "Exact IoU with DIoU": _box("SkewIoULoss", 2.0, penalty="diou"),
}
# These keep the config's own box loss. A weight of 0 is not searched.
ANGLE_CODES = {
    "No code": Variant("loss_angle", {}, 0.0, {"angle_coder": None}),
    "DCL": _code("DCLCoder", "DCLLoss"),
    "CSL": _code("CSLAngleCoder", "CSLLoss"),
    "Quarter-turn DCL": _code("QuarterDCLCoder", "DCLLoss", square_focus=2.0),
    "(cos 4θ, sin 4θ)": _code("QuarterPhaseCoder", "PhaseLoss"),
}
VARIANTS = {**BOX_LOSSES, **ANGLE_CODES}
