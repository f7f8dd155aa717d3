"""A config's pipelines: the input size, their order, and following the training's framing."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mmcv.transforms import LoadAnnotations, RandomChoiceResize, RandomResize, Resize
from mmengine.config import Config

from gmiou_mmrotate.checkpoints.format import Description, portable_model
from gmiou_mmrotate.datasets.sizing import ObjectSizes
from gmiou_mmrotate.datasets.transforms import LoadScene
from gmiou_mmrotate.dota.framing import Framing, split_settings
from gmiou_mmrotate.engine.config.nodes import STAGES, datasets, folder_datasets, is_type, type_name
from gmiou_mmrotate.engine.config.sizes import scale_pipelines
from gmiou_mmrotate.engine.config.windows import fit_to_objects, window_datasets
from gmiou_mmrotate.errors import GmiouError

_DEFAULT_INPUT_SIZE = 1024
_RESIZES = (Resize, RandomResize, RandomChoiceResize)


def _flattened(steps: Any) -> Iterator[Any]:
    """A pipeline's steps, with those inside wrappers such as `RandomChoice`."""
    if isinstance(steps, dict):
        yield steps
        steps = steps.get("transforms")
    for step in steps if isinstance(steps, list | tuple) else ():
        yield from _flattened(step)


def _steps(cfg: Config, *stages: str) -> list[Any]:
    return list(_flattened([dataset.get("pipeline") for _, dataset in datasets(cfg, stages)]))


def _scene_loaders(cfg: Config) -> list[Any]:
    return [step for step in _steps(cfg, *STAGES) if is_type(step, LoadScene)]


def set_input_size(cfg: Config, size: int) -> None:
    if size < 32 or size % 32:
        raise GmiouError(f"--size must be a multiple of 32, not {size}")
    scaled = scale_pipelines(cfg, size / input_size(cfg))
    steps = _scene_loaders(cfg)
    if window_datasets(cfg):
        cfg.input_size = size  # which holds in a run without validation too
    elif not steps and not scaled:
        raise GmiouError("--size needs a config whose pipelines have LoadScene or Resize")
    for step in steps:
        step["size"] = size


def _stated_size(cfg: Config) -> int | None:
    return next((step["size"] for step in _scene_loaders(cfg) if step.get("size")), None)


def input_size(cfg: Config) -> int:
    """The training's, or in a config without `LoadScene` the size that testing resizes to."""
    if size := _stated_size(cfg):
        return size
    for step in _steps(cfg, *STAGES[::-1]):
        # By name too, since mmdet's transforms may not be registered yet.
        if (type_name(step) == "Resize" or is_type(step, Resize)) and (scale := step.get("scale")):
            return scale if isinstance(scale, int) else max(scale)
    return _DEFAULT_INPUT_SIZE


def follow_training(cfg: Config, trained: Framing) -> None:
    """Have validation and testing show images to the network as the training did."""
    if differs := input_size(cfg) != trained.input_size:
        scale_pipelines(cfg, trained.input_size / input_size(cfg))
    for step in _scene_loaders(cfg):
        if differs or not step.get("size"):
            step["size"] = trained.input_size
    for _, dataset in folder_datasets(cfg, ("val", "test")):
        dataset["trained"] = asdict(trained)


def settle_windows(cfg: Config, sizes: ObjectSizes) -> tuple[Framing, str]:
    """`fit_to_objects`, at the input size that the config or `--size` states, if either does."""
    return fit_to_objects(cfg, sizes, _stated_size(cfg) or cfg.get("input_size"))


def settle_inputs(cfg: Config) -> str | None:
    """Refuse pipelines that would misplace boxes, and note the training's framing in `cfg`.

    With random windows, it returns a line on the settings that suit the data.
    """
    import mmrotate.datasets  # noqa: F401  (registers the stack's transforms)

    for name, _ in datasets(cfg):
        _check_order(name, cfg)
    if not cfg.get("train_dataloader"):
        return None
    if found := window_datasets(cfg):
        roots, classes = [each["data_root"] for each in found], found[0]["metainfo"]["classes"]
        framing, chosen = settle_windows(cfg, ObjectSizes.of_folders(roots, classes))
        noted = split_settings(roots[0], framing.tile_size) | {"gap": framing.gap}
        framing = _with_validation_gap(cfg, Framing.from_dict(asdict(framing) | noted))
    else:
        framing, chosen = _training_framing(cfg), None
    cfg.trained = asdict(framing)
    if folder_datasets(cfg, ["train"]):
        follow_training(cfg, framing)
    return chosen


def _folders(cfg: Config, stage: str) -> list[Path]:
    return [*filter(Path.is_dir, (Path(d["data_root"]) for _, d in folder_datasets(cfg, [stage])))]


def _training_framing(cfg: Config) -> Framing:
    size, train = input_size(cfg), _folders(cfg, "train")
    framing = Framing.of_folder(train[0], size) if train else Framing(size, size)
    return _with_validation_gap(cfg, framing)


def _with_validation_gap(cfg: Config, framing: Framing) -> Framing:
    val = _folders(cfg, "val")
    # With the validation tiles' overlap, prediction gives the score that was reported.
    gap = split_settings(val[0], framing.tile_size).get("gap") if val else None
    return framing if gap is None else replace(framing, gap=gap)


def _check_order(name: str, cfg: Config) -> None:
    """`name` is an innermost dataset's setting. The pipelines of its wrappers run after its own."""
    node = cfg
    steps: list[Any] = []
    for key in name.split("."):
        node = node[int(key) if key.isdigit() else key]
        steps[:0] = _flattened(node.get("pipeline")) if isinstance(node, dict) else ()
    training, fitted, rotated = name.startswith("train"), False, False
    for step in steps:
        if is_type(step, _RESIZES):
            scale = step.get("scale") or (0, 1)
            square = fitted and (isinstance(scale, int) or scale[0] == scale[1])
            if training and rotated and not (step.get("keep_ratio") or square):
                raise GmiouError(
                    f"{name}: a Resize with keep_ratio=False after ConvertBoxType would distort "
                    "the rotated boxes: put it before ConvertBoxType, or set keep_ratio=True"
                )
            if fitted and not training:
                raise GmiouError(
                    f"{name}: a Resize after LoadScene would misplace the detections: remove it, "
                    "and set LoadScene's size"
                )
        if training and fitted and is_type(step, LoadAnnotations):
            raise GmiouError(
                f"{name}: put LoadAnnotations before LoadScene, which scales the boxes"
            )
        fitted |= is_type(step, LoadScene)
        if boxes := step.get("box_type") or step.get("box_type_mapping", {}).get("gt_bboxes"):
            rotated = boxes == "rbox"


def describe(cfg: Config, classes: Sequence[str]) -> Description:
    """What a checkpoint says of the model that `cfg` trains."""
    framing = Framing.from_dict(cfg.trained) if "trained" in cfg else _training_framing(cfg)
    return Description(list(classes), portable_model(cfg.model), framing)
