"""Giving one of MMRotate's configs our dataset and metric, while its augmentation stays."""

import io
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.checkpoints.format import Description
from gmiou_mmrotate.dota.framing import MAX_SHRINK
from gmiou_mmrotate.engine.config.inputs import describe, input_size
from gmiou_mmrotate.engine.config.nodes import STAGES, datasets, type_name, typed_nodes
from gmiou_mmrotate.engine.config.outputs import scene_metric
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.registry import registered_as

_KEPT_SETTINGS = ("_scope_", "diff_thr", "filter_cfg", "indices", "test_mode")
_LOADERS = ("LoadImageFromFile", "LoadAnnotations", "LoadScene")
_RESIZES = ("Resize", "FixShapeResize")
_ONLY_FOR_TRAINING = ("ConvertBoxType", "ConvertMask2BoxType", "Pad", "PackDetInputs")
_DIVISOR = 32


def dataset_classes(dataset: Any) -> tuple[str, ...] | None:
    """Those that a dataset's config lists, or else those that its type has, such as DOTA's."""
    with redirect_stdout(io.StringIO()):  # the import reports each optional dataset that is absent
        import mmrotate.datasets  # noqa: F401

    types = [dataset.get("type"), *registered_as(type_name(dataset), "DATASETS")]
    infos = [dataset.get("metainfo"), *(getattr(each, "METAINFO", None) for each in types)]
    if type_name(dataset) == "HRSCDataset" and not dataset.get("classwise"):
        infos.insert(1, dict(classes=("ship",)))  # its type lists the kinds of ship too
    return next((info["classes"] for info in infos if info and info.get("classes")), None)


def use_folder_dataset(cfg: Config, stage: str, dataset: Any) -> None:
    """Turn this stage's dataset into a `DOTAFolderDataset`, and score it on whole scenes."""
    if any(type_name(node) == "nms_quadri" for node in typed_nodes(cfg.get("model"))):
        raise GmiouError("--data needs a detector of rotated boxes, not of quadrilaterals")
    size, training = input_size(cfg), stage == "train"
    ours = dict(
        type="DOTAFolderDataset",
        metainfo=dict(classes=dataset_classes(dataset)),
        pipeline=_pipeline(dataset.get("pipeline") or [], size, training),
        **{name: dataset[name] for name in _KEPT_SETTINGS if name in dataset},
    )
    dataset.clear()
    dataset.update(ours)
    if training:
        for hook in typed_nodes(cfg.get("custom_hooks")):
            if hook.get("switch_pipeline"):
                hook["switch_pipeline"] = _pipeline(hook["switch_pipeline"], size, training)
    else:
        dataset["test_mode"] = True
        if not scene_metric(cfg, f"{stage}_evaluator"):
            cfg[f"{stage}_evaluator"] = dict(type="DOTASceneMetric")
    # RTMDet leaves this to its pipelines, and an image at the training's scale may exceed `size`.
    if preprocessor := cfg.model.get("data_preprocessor"):
        preprocessor.setdefault("pad_size_divisor", _DIVISOR)


def _pipeline(stock: list[Any], size: int, training: bool) -> list[Any]:
    """`LoadScene` takes the place of loading and of the first plain resize."""
    steps = [step for step in stock if type_name(step) not in _LOADERS]
    if resize := next((step for step in steps if type_name(step) in _RESIZES), None):
        steps.remove(resize)
    scene = dict(type="LoadScene", size=size)
    if not training:
        others = (step for step in steps if type_name(step) not in _ONLY_FOR_TRAINING)
        return [scene, *others, dict(type="mmdet.PackDetInputs")]
    for index, step in enumerate(steps):
        if type_name(step) == "ConvertMask2BoxType":
            mapping = dict(gt_bboxes=step["box_type"])
            steps[index] = dict(type="ConvertBoxType", box_type_mapping=mapping)
    return [dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"), scene, *steps]


def describe_foreign(cfg: Config) -> Description:
    """What a checkpoint of MMRotate's leaves to its config."""
    found = [dataset for _, dataset in datasets(cfg, STAGES[::-1])]
    classes = next(filter(None, map(dataset_classes, found)), None)
    if not (classes and cfg.get("model")):
        raise GmiouError(f"{cfg.filename} needs a model, and a dataset with metainfo.classes")
    description = describe(cfg, classes)
    if "trained" in cfg or type_name(found[0]).startswith("DOTA"):
        return description
    # Other datasets, such as HRSC, are of whole images, each scaled to the input size.
    framing = description.framing
    framing = replace(framing, tile_size=MAX_SHRINK * framing.input_size, tiled=False)
    return replace(description, framing=framing)
