"""Pointing a config at data, and settling its classes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.checkpoints.format import Description
from gmiou_mmrotate.datasets.classes import check_classes, folder_classes
from gmiou_mmrotate.dota.folders import subset_folders
from gmiou_mmrotate.engine.config.nodes import datasets, folder_datasets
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
    found = folder_datasets(cfg, [stage])
    if len(found) != 1:
        raise GmiouError(
            f"--data needs a config whose {stage}_dataloader has one DOTAFolderDataset"
        )
    found[0][1]["data_root"] = str(folder)


def set_classes(cfg: Config, classes: Sequence[str] | None) -> None:
    """With None, `settle_classes` takes them from the training labels."""
    for _, dataset in folder_datasets(cfg):
        dataset["metainfo"] = {**(dataset.get("metainfo") or {}), "classes": classes}
    cfg.model.bbox_head.num_classes = classes and len(classes)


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
    """Give every dataset the first one's classes where it has none, and the head their number."""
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
    if isinstance(head := cfg.model.get("bbox_head"), dict) and "num_classes" in head:
        if head["num_classes"] not in (None, len(classes)):
            raise GmiouError(
                f"model.bbox_head.num_classes is {head['num_classes']}, but there are "
                f"{len(classes)} classes ({', '.join(classes)}): set it to that, or to None"
            )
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
