"""Filling in what a config with random windows leaves to the data."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.datasets.sizing import ObjectSizes
from gmiou_mmrotate.datasets.windows import RandomWindowDataset
from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.dota.tiles import MAX_WINDOW, MIN_WINDOW
from gmiou_mmrotate.engine.config.nodes import datasets, is_type
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.models.backbone import TimmBackbone

_PIXELS_A_STEP = 6 * 192**2
_LEAST_BATCH = 4
_ROTATED_SHARE = 0.5
_WINDOWS = 192, 640


def window_datasets(cfg: Config) -> list[Any]:
    return [each for _, each in datasets(cfg, ["train"]) if is_type(each, RandomWindowDataset)]


def _anchors(model: Mapping[str, Any]) -> Any:
    head = model.get("bbox_head")
    return (head.get("anchor_generator") if isinstance(head, Mapping) else None) or {}


def follow_levels(cfg: Config, trained_model: Mapping[str, Any]) -> None:
    """Give a config that leaves its levels to the data those of a checkpoint's model."""
    if (anchors := _anchors(cfg.model)).get("strides", ()) is None:
        anchors["strides"] = _anchors(trained_model).get("strides")


def fit_to_objects(cfg: Config, sizes: ObjectSizes, input_size: int | None) -> tuple[Framing, str]:
    """Choose each setting that is None. Returns the tiles to predict on, and a line for the log."""
    found, anchors, loader = window_datasets(cfg), _anchors(cfg.model), cfg.train_dataloader
    if (scale := found[0].get("scale")) is None:
        scale = sizes.scale()
    if not (isinstance(scale, int | float) and scale > 0):
        raise GmiouError(f"the dataset's scale must be a number above 0, or None, not {scale!r}")
    for dataset in found:
        if dataset.get("scale") is None:
            dataset["scale"] = scale
        if isinstance(window := dataset.get("window") or _WINDOWS, list | tuple):
            dataset["window"] = sizes.window(scale, *window)
        if dataset.get("rotate") is None:
            # An upright box that is turned with its image is no longer the one a labeller draws.
            dataset["rotate"] = 0.0 if sizes.upright else _ROTATED_SHARE
    if anchors.get("strides", ()) is None:
        # Any other backbone runs its last stage whether a level uses it or not.
        least = 16 if is_type(cfg.model.get("backbone"), TimmBackbone) else 32
        anchors["strides"] = sizes.strides(scale, least)
    window = found[0]["window"]
    if loader.setdefault("batch_size", 1) is None:
        loader["batch_size"] = max(round(_PIXELS_A_STEP / window**2), _LEAST_BATCH)

    input_size = input_size or sizes.input_size(scale)
    tile_size = round(input_size / scale)
    if not MIN_WINDOW <= tile_size <= MAX_WINDOW:
        raise GmiouError(
            f"a scale of {scale:g} and an input size of {input_size} need tiles of {tile_size} px, "
            f"and tiles are {MIN_WINDOW} to {MAX_WINDOW}: change one of them"
        )
    # So that a large object lies whole in at least one tile.
    gap = min(round(max(1.25 * sizes.large, tile_size / 8)), tile_size // 2)
    return Framing(input_size, tile_size, gap=gap), (
        f"Small objects are {sizes.small:.0f} px across, and large ones {sizes.large:.0f} px long. "
        f"Training at scale {scale:.3g} with strides {anchors.get('strides')}, on windows of "
        f"{window} px, {loader['batch_size']} a step, {found[0]['rotate']:.0%} at any angle. "
        f"Predicting on tiles of {tile_size} px, scaled to {input_size}."
    )
