"""Pointing a config at data, and settling its classes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.checkpoints.format import Description
from gmiou_mmrotate.datasets.classes import check_classes, folder_classes
from gmiou_mmrotate.dota.folders import subset_folders
from gmiou_mmrotate.engine.config.nodes import datasets, folder_datasets, typed_nodes
from gmiou_mmrotate.engine.config.stock import use_folder_dataset
from gmiou_mmrotate.errors import GmiouError


def find_splits(data: Path) -> tuple[Path, Path | None]:
    """The folders to train and to validate on, given one with `train/` or with `images/` itself.

    `test/` is never among them: test data must not pick a checkpoint unless the user says so.
    """
    subsets = subset_folders(data) if data.is_dir() else {}
    if "train" not in subsets:
        return data, None
    return subsets["train"][0], next(iter(subsets.get("val", [])), None)


def set_data(cfg: Config, stage: str, folder: Path) -> None:
    ours = folder_datasets(cfg, [stage])
    if len(found := ours or list(datasets(cfg, [stage]))) != 1:
        raise GmiouError(f"--data needs a config whose {stage}_dataloader has one dataset")
    if not ours:
        use_folder_dataset(cfg, stage, found[0][1])
    found[0][1]["data_root"] = str(folder)
    for of_another_folder in ("scenes", "held_out"):
        found[0][1].pop(of_another_folder, None)


def set_held_out(cfg: Config, scenes: Sequence[str]) -> None:
    """Validate and test on these scenes of the training folder, and train on the others."""
    for name, dataset in folder_datasets(cfg):
        dataset["held_out" if name.startswith("train") else "scenes"] = list(scenes)


def set_classes(cfg: Config, classes: Sequence[str] | None) -> None:
    """With None, `settle_classes` takes them from the training labels."""
    _renumber_classes(cfg, classes)
    for _, dataset in folder_datasets(cfg):
        dataset["metainfo"] = {**(dataset.get("metainfo") or {}), "classes": classes}
    for _, head in _heads(cfg.model, "model"):
        head["num_classes"] = classes and len(classes)


def _heads(setting: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each head that tells the classes apart, with its setting's name."""
    if isinstance(setting, list | tuple):
        setting = dict(enumerate(setting))
    if isinstance(setting, dict):
        if "num_classes" in setting or name == "model.bbox_head":
            yield name, setting
        for key, item in setting.items():
            if isinstance(key, int) or key.startswith(("bbox_head", "roi_head")):
                yield from _heads(item, f"{name}.{key}")


def _renumber_classes(cfg: Config, classes: Sequence[str] | None) -> None:
    """`RandomRotate` lists by number the classes that it turns only by right angles."""
    nodes = typed_nodes([cfg.get("train_dataloader"), cfg.get("custom_hooks")])
    steps = [node for node in nodes if node.get("rect_obj_labels")]
    for _, dataset in folder_datasets(cfg, ["train"])[:1] if steps else ():
        if before := _listed_classes(dataset):
            after = [name.casefold() for name in classes or folder_classes(dataset["data_root"])]
            for step in steps:
                names = {n.casefold() for i, n in enumerate(before) if i in step["rect_obj_labels"]}
                step["rect_obj_labels"] = [i for i, name in enumerate(after) if name in names]


def require_data(cfg: Config, stages: Sequence[str]) -> None:
    for name, dataset in datasets(cfg, stages):
        root = dataset.get("data_root")
        if root and "://" not in str(root) and not Path(root).is_dir():
            raise GmiouError(
                f"no data at {root}: prepare DOTA with gmiou split --dota DOWNLOAD --out "
                f"data/split_dota, or name your own with --data or {name}.data_root"
            )


def _listed_classes(dataset: Any) -> Any:
    return (dataset.get("metainfo") or {}).get("classes")


def settle_classes(cfg: Config) -> None:
    """Give every dataset the first one's classes where it has none, and the heads their number."""
    for name, dataset in datasets(cfg):
        if listed := _listed_classes(dataset):
            check_classes(listed, f"{name}.metainfo.classes")
    if not (found := folder_datasets(cfg)):
        return
    first_name, first = found[0]
    classes = tuple(_listed_classes(first) or folder_classes(first["data_root"]))
    for name, dataset in found:
        if tuple(_listed_classes(dataset) or classes) != classes:
            raise GmiouError(
                f"{name}.metainfo.classes differs from the classes of {first_name} "
                f"({', '.join(classes)}): set it to those, or to None"
            )
    heads = [each for each in _heads(cfg.get("model"), "model") if "num_classes" in each[1]]
    for name, head in heads:
        if head["num_classes"] not in (None, len(classes)):
            raise GmiouError(
                f"{name}.num_classes is {head['num_classes']}, but there are "
                f"{len(classes)} classes ({', '.join(classes)}): set it to that, or to None"
            )
    if heads:
        set_classes(cfg, classes)


def require_same_classes(cfg: Config, description: Description | None, source: str) -> None:
    for name, dataset in folder_datasets(cfg):
        if description and list(_listed_classes(dataset) or []) != list(description.classes):
            raise GmiouError(
                f"{source} detects {', '.join(description.classes)}, and {name}.metainfo.classes "
                "differs: use the config in its work folder, or pass --data"
            )


def states_classes(cfg: Config) -> bool:
    return all(_listed_classes(dataset) for _, dataset in folder_datasets(cfg))
