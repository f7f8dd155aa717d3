"""Building the model that a checkpoint describes, while running nothing that the file chooses.

MMEngine imports and calls any `type` that its registries lack, and some registered types execute a
config or download weights. So a description is checked before a registry sees it.
"""

import re
import sys
from pathlib import Path
from typing import Any

import mmdet.models  # noqa: F401  (fills the registries)
import mmrotate.models  # noqa: F401
import torch
from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from mmrotate.registry import MODELS

from gmiou_mmrotate.checkpoints.format import (
    MODEL_REGISTRIES,
    WEIGHT_SETTINGS,
    Description,
    read_checkpoint,
    require_same_weights,
)
from gmiou_mmrotate.checkpoints.validation import check_description
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.models.head import GMIoURetinaHead
from gmiou_mmrotate.ops.mmcv_ext.missing import require_ops
from gmiou_mmrotate.registry import registered_as

_SCOPES = ("mmrotate", "mmdet")
_STACK = re.compile(r"(torch|torchvision|mm[a-z0-9]+)\.")
# The modules of the stack whose classes only build layers.
_PARTS = re.compile(
    r"torch\.nn\.|mmcv\.(cnn\.bricks|ops)\.|mmengine\.utils\.dl_utils\.parrots_wrapper"
    r"|mmdet\.models\.detectors\.(atss|(cascade|faster)_rcnn|fcos|retinanet|rtmdet|single_stage)$"
    r"|mmdet\.models\.(dense_heads\.(retina|rpn)_head|roi_heads\.(standard|cascade)_roi_head)$"
    r"|mmdet\.models\.roi_heads\.(bbox_heads\.convfc_bbox_head$|roi_extractors\.)"
    r"|mmrotate\.models\.(detectors|dense_heads|roi_heads)\."
    r"|gmiou_mmrotate\.models\.|mm[a-z0-9]+\.models\.(backbones|necks|layers|losses|data_preprocessors"
    r"|task_modules\.(coders|prior_generators))\."
)
# The settings that the stack looks up in a registry. mmcv leaves two paddings to torch.
_TYPE_KEYS = ("type", "conv_type", "padding_mode")
_TORCH_PADDINGS = ("zeros", "circular")
# Settings whose `type` no registry sees: mmcv evaluates the one, and mmdet takes the other from
# `mmcv.ops`, whatever it is.
_OPS = {
    "nms": ("nms", "nms_rotated"),
    "roi_layer": ("RoIAlign", "RoIAlignRotated", "RiRoIAlignRotated", "RoIPool"),
}
# Settings that fetch weights or serve training.
_UNUSED = re.compile(rf"train_cfg|batch_augments|{WEIGHT_SETTINGS.pattern}")


def load_model(path: str | Path, from_config: Description | None = None) -> tuple[Any, Description]:
    """The detector in a checkpoint, on the CPU and in eval mode. MMRotate's need `from_config`."""
    checkpoint = read_checkpoint(path)
    if "gmiou" not in checkpoint and not from_config:
        raise GmiouError(
            f"{path} was not written by gmiou train, so it does not say what model it is: give "
            "gmiou predict its --config, or run gmiou test CONFIG CHECKPOINT"
        )
    if "gmiou" in checkpoint and from_config:
        raise GmiouError(f"{path} was written by gmiou train, and holds its model: drop --config")
    try:
        description: Any = from_config or Description.of(checkpoint)
        check_description(description.classes, description.framing, description.threshold)
        model = _build(description)
        require_same_weights(model, checkpoint["state_dict"], "its state_dict")
        model.load_state_dict(checkpoint["state_dict"])
    except GmiouError as error:
        raise GmiouError(f"{path}: {error}") from None
    except Exception as error:  # the stack's constructors raise every kind
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise GmiouError(f"{path} describes no model that can be built ({cause})") from error
    return model.eval(), description


def last_head(model: Any) -> Any:
    """The part of a detector that gives its detections, by its `test_cfg`."""
    if hasattr(model, "bbox_head_refine"):
        return model.bbox_head_refine[-1]
    return model.roi_head if hasattr(model, "roi_head") else model.bbox_head


def vetted_model(description: Description) -> ConfigDict:
    """Its `model`, as a config that is safe to build from."""
    cfg = ConfigDict(_vetted(description.model))
    cfg.test_cfg = cfg.get("test_cfg") or {}
    return cfg


def _build(description: Description) -> Any:
    cfg = vetted_model(description)
    require_ops(cfg)
    # The layers' random start is overwritten at once, so it should not move the caller's seed.
    with DefaultScope.overwrite_default_scope("mmrotate"), torch.random.fork_rng(devices=[]):
        model = MODELS.build(cfg)
    head = last_head(model)
    if not isinstance(head, GMIoURetinaHead) and head.test_cfg.nms.type != "nms_rotated":
        raise GmiouError("its model does not detect rotated boxes")
    counts = (part.num_classes for part in head.modules() if hasattr(part, "num_classes"))
    if next(counts) != len(description.classes):
        raise ValueError("num_classes differs from the number of classes")
    return revert_sync_batchnorm(model)


def _vetted(value: Any, key: str = "model") -> Any:
    """A copy of a setting that is safe to build from."""
    if _UNUSED.fullmatch(key):
        return None
    if key in _TYPE_KEYS and not (key == "padding_mode" and value in _TORCH_PADDINGS):
        return _vetted_type(value)
    if key == "_scope_" and value not in _SCOPES:
        raise GmiouError(f"its model asks to import {value!r:.60}, which a checkpoint may not do")
    if key in _OPS and isinstance(value, dict) and "type" in value:
        if (op := str(value["type"]).rpartition(".")[2]) not in _OPS[key]:
            raise GmiouError(f"its {key} is {op!r:.60}, and may be {' or '.join(_OPS[key])}")
        return {**_vetted({name: value[name] for name in value if name != "type"}), "type": op}
    if isinstance(value, dict):
        return {name: _vetted(item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        # As a list of pairs, a setting could still become a dict.
        if any(item in (*_TYPE_KEYS, "_scope_") for item in value):
            raise ValueError(f"{key} holds a type outside a dict")
        return type(value)(_vetted(item, key) for item in value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"{key} is a {type(value).__name__}, not plain data")


def _vetted_type(name: Any) -> str | type:
    if not isinstance(name, str):
        raise ValueError("a type is not a name")
    registered = registered_as(name, *MODEL_REGISTRIES)
    if not (classes := registered or _imported_part(name)):
        raise GmiouError(
            f"its model needs {name!r:.60}, which is not imported: if that is your own class, "
            "import its module first, or pass --custom-imports MODULE"
        )
    modules = [getattr(cls, "__module__", "") for cls in classes]
    if any(_STACK.match(module) and not _PARTS.match(module) for module in modules):
        raise GmiouError(
            f"its model has a {name}, which is not built from a checkpoint, since it is no part of "
            "MMRotate's detectors of rotated boxes: run gmiou test CONFIG CHECKPOINT"
        )
    return name if registered else classes[0]


def _imported_part(path: str) -> list[type]:
    """The layer or subclass of a part at this import path, if its module is imported already."""
    module, _, name = path.rpartition(".")
    cls = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not isinstance(cls, type) or cls.__module__ != module:
        return []
    return [cls] if any(_PARTS.match(base.__module__) for base in cls.__mro__) else []
