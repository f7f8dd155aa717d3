"""GMIoU, KFIoU and DCL for MMRotate.

Importing the package registers its types with MMEngine and loads nothing heavy: each name is
imported when it is first used.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gmiou_mmrotate import caches, registry
from gmiou_mmrotate.errors import GmiouError

if TYPE_CHECKING:
    from gmiou_mmrotate.datasets.folder import DOTAFolderDataset
    from gmiou_mmrotate.datasets.transforms import LoadScene
    from gmiou_mmrotate.datasets.windows import RandomWindowDataset
    from gmiou_mmrotate.engine.hooks.tta import TTAHook
    from gmiou_mmrotate.engine.runner import GMIoURunner
    from gmiou_mmrotate.engine.timed_loop import TimedTrainLoop
    from gmiou_mmrotate.evaluation.metric import DOTASceneMetric
    from gmiou_mmrotate.inference.detector import Detector
    from gmiou_mmrotate.models.assigners import RotatedAdaptiveAssigner, RotatedMaxIoUAssigner
    from gmiou_mmrotate.models.backbone import TimmBackbone
    from gmiou_mmrotate.models.box_coding import LogCovarianceCoder
    from gmiou_mmrotate.models.coders import (
        CSLAngleCoder,
        DCLCoder,
        QuarterDCLCoder,
        QuarterPhaseCoder,
    )
    from gmiou_mmrotate.models.detector import GMIoURetinaNet
    from gmiou_mmrotate.models.head import GMIoURetinaHead
    from gmiou_mmrotate.models.level_norm import LevelBatchNorm
    from gmiou_mmrotate.models.losses.angles import CSLLoss, DCLLoss, PhaseLoss
    from gmiou_mmrotate.models.losses.base import RotatedBoxLoss
    from gmiou_mmrotate.models.losses.gaussian import GaussianLoss
    from gmiou_mmrotate.models.losses.gmiou import GMIoULoss
    from gmiou_mmrotate.models.losses.kfiou import KFIoULoss
    from gmiou_mmrotate.models.losses.piou import PIoULoss
    from gmiou_mmrotate.models.losses.quality import IoUFocalLoss
    from gmiou_mmrotate.models.losses.skew_iou import SkewIoULoss
    from gmiou_mmrotate.models.muon import MuonAdamW
    from gmiou_mmrotate.models.weight_average import FusedEMA

__all__ = [
    "CSLAngleCoder",
    "CSLLoss",
    "DCLCoder",
    "DCLLoss",
    "DOTAFolderDataset",
    "DOTASceneMetric",
    "Detector",
    "FusedEMA",
    "GMIoULoss",
    "GMIoURetinaHead",
    "GMIoURetinaNet",
    "GMIoURunner",
    "GaussianLoss",
    "GmiouError",
    "IoUFocalLoss",
    "KFIoULoss",
    "LevelBatchNorm",
    "LoadScene",
    "LogCovarianceCoder",
    "MuonAdamW",
    "PIoULoss",
    "PhaseLoss",
    "QuarterDCLCoder",
    "QuarterPhaseCoder",
    "RandomWindowDataset",
    "RotatedAdaptiveAssigner",
    "RotatedBoxLoss",
    "RotatedMaxIoUAssigner",
    "SkewIoULoss",
    "TTAHook",
    "TimedTrainLoop",
    "TimmBackbone",
    "config_path",
]
__version__ = "0.1.0"

caches.provide_caches()
registry.install()


def config_path(name: str) -> str:
    """The file of a shipped config, such as `gmiou_retinanet_dcl`, for use in `_base_`."""
    package = Path(__file__).parent
    # A wheel holds the configs inside the package, a checkout beside it.
    folder = next(f for f in (package / "configs", package.parent / "configs") if f.is_dir())
    shipped = {path.stem: path for path in sorted(folder.glob("*.py"))}
    if (stem := name.removesuffix(".py")) not in shipped:
        raise GmiouError(f"no config {name}; the shipped ones are {', '.join(shipped)}")
    return str(shipped[stem])


def __getattr__(name: str) -> Any:
    if name in registry.NAMES:
        return registry.resolve(name)
    if name in ("functional", "ops", "dota"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *registry.NAMES})
