"""Reading a config, and finding its parts by what they build."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.utils import get_object_from_string

from gmiou_mmrotate import config_path
from gmiou_mmrotate.datasets.folder import DOTAFolderDataset
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.registry import registered_as

STAGES = ("train", "val", "test")
_STOCK = "mmrotate::"


def load_config(name: str) -> Config:
    """`name` is a file, the bare name of a shipped config, or `mmrotate::FOLDER/FILE`."""
    if name.startswith(_STOCK):
        folder = Path(import_module("mmrotate").__path__[0], ".mim", "configs")
        name = str(folder / name.removeprefix(_STOCK))
    path = Path(name)
    if not path.is_file() and path.name != name:
        raise GmiouError(f"{name}: no such config file")
    return Config.fromfile(name if path.is_file() else config_path(name))


def is_type(node: Any, cls: type | tuple[type, ...]) -> bool:
    """Whether a config node builds a `cls`, or a subclass of it.

    Its `type` may be a name, a scoped name, an import path, a class or a lazy config's import.
    """
    named = node.get("type") if isinstance(node, dict) else None
    if isinstance(named, LazyObject | LazyAttr):
        named = named.build()
    found = [named]
    if isinstance(named, str):
        # A node does not say which registry will build it.
        found = registered_as(named) or ["." in named and get_object_from_string(named)]
    return any(isinstance(each, type) and issubclass(each, cls) for each in found)


def type_name(node: Any) -> str:
    """A node's `type` without its scope or module. Unlike `is_type`, it needs nothing imported."""
    named = node.get("type") if isinstance(node, dict) else type(node)
    return (named.__name__ if isinstance(named, type) else str(named)).rpartition(".")[2]


def typed_nodes(setting: Any) -> Iterator[Any]:
    """Each node with a `type` in a setting, from the outside in."""
    if isinstance(setting, dict):
        yield from [setting] * ("type" in setting)
        setting = list(setting.values())
    for item in setting if isinstance(setting, list | tuple) else ():
        yield from typed_nodes(item)


def has_our_head(cfg: Config) -> bool:
    from gmiou_mmrotate.models.head import GMIoURetinaHead  # slow, and most callers need no model

    return is_type(cfg.model.get("bbox_head"), GMIoURetinaHead)


def drop_stages(cfg: Config, *stages: str) -> None:
    for stage in stages:
        others = (
            ("optim_wrapper", "param_scheduler") if stage == "train" else (f"{stage}_evaluator",)
        )
        cfg.update(dict.fromkeys((f"{stage}_dataloader", f"{stage}_cfg", *others)))


def datasets(cfg: Config, stages: Sequence[str] = STAGES) -> Iterator[tuple[str, Any]]:
    """Each dataset's setting name and config, looking inside wrappers such as `RepeatDataset`."""

    def inside(name: str, node: Any) -> Iterator[tuple[str, Any]]:
        if "dataset" in node:
            yield from inside(f"{name}.dataset", node["dataset"])
        elif "datasets" in node:
            for index, part in enumerate(node["datasets"]):
                yield from inside(f"{name}.datasets.{index}", part)
        else:
            yield name, node

    for name in (f"{stage}_dataloader" for stage in stages):
        if isinstance(cfg.get(name), dict):
            yield from inside(name, cfg[name])


def folder_datasets(cfg: Config, stages: Sequence[str] = STAGES) -> list[tuple[str, Any]]:
    return [each for each in datasets(cfg, stages) if is_type(each[1], DOTAFolderDataset)]
