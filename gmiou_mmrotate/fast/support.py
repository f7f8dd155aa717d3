"""What the fast path cannot take. Each function gives the first obstacle that it finds, or None.

The fast path does the work of some of mmdet's methods in another way, so a model that overrides
one of them has to run on the plain path. Every other method is called as usual.
"""

from typing import Any

from mmdet.models import DetDataPreprocessor, SingleStageDetector

from gmiou_mmrotate.models.head import GMIoURetinaHead
from gmiou_mmrotate.models.overrides import overridden


def _obstacle(model: Any, of_detector: tuple[str, ...], of_head: tuple[str, ...]) -> str | None:
    head, preprocessor = getattr(model, "bbox_head", None), model.data_preprocessor
    for part, base, methods in (
        (model, SingleStageDetector, ("forward", "_run_forward", *of_detector)),
        (head, GMIoURetinaHead, of_head),
        (preprocessor, DetDataPreprocessor, ("forward", "cast_data")),
    ):
        if not isinstance(part, base):
            return type(part).__name__
        if method := overridden(part, base, methods):
            return f"the override {method}"
        if part is not head and (part._forward_hooks or part._forward_pre_hooks):
            return f"a forward hook on {type(part).__name__}"
    return None


def inference_obstacle(model: Any) -> str | None:
    return _obstacle(model, ("val_step", "test_step", "predict"), ("predict",))


def training_obstacle(model: Any) -> str | None:
    modules = list(model.modules())
    settings = {
        "batch_augments": getattr(model.data_preprocessor, "batch_augments", None),
        "SyncBN": any("SyncBatchNorm" in type(module).__name__ for module in modules),
        "with_cp": any(getattr(module, "with_cp", False) for module in modules),
    }
    found = _obstacle(model, ("train_step", "loss"), ("loss", "loss_by_feat"))
    return found or next((name for name, used in settings.items() if used), None)
