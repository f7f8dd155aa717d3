"""Reading a config, pointing it at data, and finding its faults before any work starts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine import registry
from mmengine.config import Config
from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.utils import get_object_from_string

from gmiou_mmrotate import config_path
from gmiou_mmrotate.checkpoints.format import Description
from gmiou_mmrotate.datasets.classes import check_classes, folder_classes
from gmiou_mmrotate.errors import GmiouError

DATASET = "DOTAFolderDataset"
STAGES = ("train", "val", "test")
_DEFAULT_INPUT_SIZE = 1024
_HELD_OUT = ("val", "valid", "test")


def load_config(name: str) -> Config:
    """`name` is a file, or the bare name of a shipped config."""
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
    found = _classes_named(named) if isinstance(named, str) else [named]
    return any(isinstance(each, type) and issubclass(each, cls) for each in found)


def _classes_named(name: str) -> list[Any]:
    """What `name` stands for in any registry. A node does not say which one will build it."""
    scope, _, bare = name.rpartition(".")
    roots = [each for each in vars(registry).values() if isinstance(each, registry.Registry)]
    found = [
        each.module_dict[bare]
        for root in roots
        for each in (root, *root.children.values())
        if scope in ("", each.scope) and bare in each.module_dict
    ]
    return found or ([get_object_from_string(name)] if scope else [])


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


def _ours(cfg: Config, stages: Sequence[str] = STAGES) -> list[tuple[str, Any]]:
    return [(name, node) for name, node in datasets(cfg, stages) if node.get("type") == DATASET]


def find_splits(data: Path) -> tuple[Path, Path | None]:
    """The folders to train and to validate on, given one with `train/` or with `images/` itself."""
    if not (data / "train").is_dir():
        return data, None
    return data / "train", next((data / n for n in _HELD_OUT if (data / n).is_dir()), None)


def set_data(cfg: Config, stage: str, folder: Path) -> None:
    found = _ours(cfg, [stage])
    if len(found) != 1:
        raise GmiouError(f"--data needs a config whose {stage}_dataloader has one {DATASET}")
    found[0][1]["data_root"] = str(folder)


def set_classes(cfg: Config, classes: Sequence[str] | None) -> None:
    """With None, `settle_classes` takes them from the training labels."""
    for _, dataset in _ours(cfg):
        dataset["metainfo"] = {**(dataset.get("metainfo") or {}), "classes": classes}
    cfg.model.bbox_head.num_classes = classes and len(classes)


def _steps(cfg: Config, stages: Sequence[str]) -> list[Any]:
    return [step for _, dataset in datasets(cfg, stages) for step in dataset.get("pipeline", [])]


def set_input_size(cfg: Config, size: int) -> None:
    if size < 32 or size % 32:
        raise GmiouError(f"--size must be a multiple of 32, not {size}")
    if not (steps := [step for step in _steps(cfg, STAGES) if step["type"] == "LoadScene"]):
        raise GmiouError("--size needs a config whose pipelines have LoadScene")
    for step in steps:
        step["size"] = size


def input_size(cfg: Config) -> int:
    for step in _steps(cfg, STAGES[::-1]):
        if step["type"] == "LoadScene":
            return step["size"]
        if str(step["type"]).endswith("Resize") and step.get("scale"):
            scale = step["scale"]
            return scale if isinstance(scale, int) else max(scale)
    return _DEFAULT_INPUT_SIZE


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
    if not (found := _ours(cfg)):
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
    for name, dataset in _ours(cfg):
        if description and list(_listed_classes(dataset) or []) != list(description.classes):
            raise GmiouError(
                f"{source} detects {', '.join(description.classes)}, and {name}.metainfo.classes "
                "differs: use the config in its work folder, or pass --data"
            )


def states_classes(cfg: Config) -> bool:
    return all(_listed_classes(dataset) for _, dataset in _ours(cfg))
