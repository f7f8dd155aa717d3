"""The table of public names, and the import hooks that connect it to OpenMMLab."""

import sys
from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

# Name: (the module that defines it, the MMEngine registry that lists it). The package's
# `__init__.py` repeats the names for editors and type checkers.
NAMES: dict[str, tuple[str, str | None]] = {
    "RotatedBoxLoss": ("models.losses.base", None),
    "GMIoULoss": ("models.losses.gmiou", "MODELS"),
    "KFIoULoss": ("models.losses.kfiou", "MODELS"),
    "SkewIoULoss": ("models.losses.skew_iou", "MODELS"),
    "GaussianLoss": ("models.losses.gaussian", "MODELS"),
    "PIoULoss": ("models.losses.piou", "MODELS"),
    "DCLLoss": ("models.losses.angles", "MODELS"),
    "CSLLoss": ("models.losses.angles", "MODELS"),
    "PhaseLoss": ("models.losses.angles", "MODELS"),
    "IoUFocalLoss": ("models.losses.quality", "MODELS"),
    "DCLCoder": ("models.coders", "TASK_UTILS"),
    "CSLAngleCoder": ("models.coders", "TASK_UTILS"),
    "QuarterDCLCoder": ("models.coders", "TASK_UTILS"),
    "QuarterPhaseCoder": ("models.coders", "TASK_UTILS"),
    "LogCovarianceCoder": ("models.box_coding", "TASK_UTILS"),
    "RotatedMaxIoUAssigner": ("models.assigners", "TASK_UTILS"),
    "RotatedAdaptiveAssigner": ("models.assigners", "TASK_UTILS"),
    "GMIoURetinaHead": ("models.head", "MODELS"),
    "LevelBatchNorm": ("models.level_norm", "MODELS"),
    "TimmBackbone": ("models.backbone", "MODELS"),
    "GMIoURetinaNet": ("models.detector", "MODELS"),
    "FusedEMA": ("models.weight_average", "MODELS"),
    "MuonAdamW": ("models.muon", "OPTIMIZERS"),
    "DOTAFolderDataset": ("datasets.folder", "DATASETS"),
    "RandomWindowDataset": ("datasets.windows", "DATASETS"),
    "LoadScene": ("datasets.transforms", "TRANSFORMS"),
    "DOTASceneMetric": ("evaluation.metric", "METRICS"),
    "GMIoURunner": ("engine.runner", "RUNNERS"),
    "TimedTrainLoop": ("engine.timed_loop", "LOOPS"),
    "TTAHook": ("engine.hooks.tta", "HOOKS"),
    "Detector": ("inference.detector", None),
}


def resolve(name: str) -> Any:
    return getattr(import_module(f"gmiou_mmrotate.{NAMES[name][0]}"), name)


def tables(*kinds: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each scope's classes by name, in the registries of these kinds, or of every kind."""
    registries = import_module("mmengine.registry")
    for kind, root in vars(registries).items():
        if isinstance(root, registries.Registry) and kind in (kinds or [kind]):
            yield from ((each.scope, each.module_dict) for each in (root, *root.children.values()))


def registered_as(name: str, *kinds: str) -> list[Any]:
    """All that `name` or `scope.name` can stand for. Unlike `Registry.get`, it imports no path."""
    scope, _, bare = name.rpartition(".")
    return [table[bare] for each, table in tables(*kinds) if scope in ("", each) and bare in table]


class _LazyTable(UserDict):
    """A registry's classes by name. One of ours is imported when it is first looked up."""

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name) or resolve(name)


def _register_types(registries: ModuleType) -> None:
    # The root registries serve every scope: mmdet's as well as mmrotate's.
    for kind in {kind for _, kind in NAMES.values() if kind}:
        root = getattr(registries, kind)
        ours = {name: None for name, (_, listed_in) in NAMES.items() if listed_in == kind}
        root._module_dict = _LazyTable({**root.module_dict, **ours})


def _register_weight_sources(checkpoint: ModuleType) -> None:
    pretrained = import_module("gmiou_mmrotate.checkpoints.pretrained")
    checkpoint.CheckpointLoader.register_scheme(
        pretrained.SOURCES, pretrained.load_from_safetensors, force=True
    )


_AFTER_IMPORT = {
    "mmengine.registry": _register_types,
    "mmengine.runner.checkpoint": _register_weight_sources,
}


class _RegisterOnImport(MetaPathFinder):
    """Waits for something else to import MMEngine, which is too slow for every command to load."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _AFTER_IMPORT else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _AFTER_IMPORT[name](module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


class _MissingMmcvOps(MetaPathFinder):
    """Supplies `mmcv._ext`. As the last finder, it is asked only if mmcv has no compiled one."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "mmcv._ext":
            return None
        return spec_from_file_location(name, Path(__file__).parent / "ops/mmcv_ext/entries.py")


def install() -> None:
    sys.meta_path[:] = [_RegisterOnImport(), *sys.meta_path, _MissingMmcvOps()]
    for name in _AFTER_IMPORT.keys() & sys.modules.keys():
        _AFTER_IMPORT[name](sys.modules[name])
