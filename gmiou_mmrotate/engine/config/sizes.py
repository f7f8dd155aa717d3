"""The sizes that MMRotate's pipelines state, step by step."""

from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.engine.config.nodes import STAGES, type_name, typed_nodes

# A transform, and its settings that are in pixels.
_SIZES = {
    **dict.fromkeys(("Resize", "RandomResize"), ("scale",)),
    **dict.fromkeys(("Mosaic", "CachedMosaic", "MixUp", "CachedMixUp"), ("img_scale",)),
    **dict.fromkeys(("RandomCrop", "CenterCrop"), ("crop_size",)),
    "RandomChoiceResize": ("scales",),
    "FixShapeResize": ("width", "height"),
    "Pad": ("size",),
}


def scale_pipelines(cfg: Config, factor: float) -> bool:
    """Scale every resize, crop, mosaic and padding alike. False if there is none."""
    owners = [cfg.get("custom_hooks"), *(cfg.get(f"{stage}_dataloader") for stage in STAGES)]
    # Pipelines may share a step.
    steps = {id(step): step for step in typed_nodes(owners) if type_name(step) in _SIZES}
    for step in steps.values():
        for name in step.keys() & _SIZES[type_name(step)]:
            step[name] = _scaled(step[name], factor)
    return bool(steps)


def _scaled(value: Any, factor: float) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_scaled(item, factor) for item in value)
    # A float is a share of the image.
    return round(value * factor) if isinstance(value, int) else value
