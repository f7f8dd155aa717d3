"""The table of public names, and the import hooks that connect it to OpenMMLab."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

# Name: (the module that defines it, the MMEngine registry that lists it).
NAMES: dict[str, tuple[str, str | None]] = {
    "GMIoULoss": ("models.losses.boxes", "MODELS"),
    "KFIoULoss": ("models.losses.boxes", "MODELS"),
    "SkewIoULoss": ("models.losses.boxes", "MODELS"),
    "GaussianLoss": ("models.losses.boxes", "MODELS"),
    "PIoULoss": ("models.losses.boxes", "MODELS"),
    "DCLLoss": ("models.losses.angles", "MODELS"),
    "CSLLoss": ("models.losses.angles", "MODELS"),
    "DCLCoder": ("models.coders", "TASK_UTILS"),
    "CSLAngleCoder": ("models.coders", "TASK_UTILS"),
    "RotatedMaxIoUAssigner": ("models.assigners", "TASK_UTILS"),
    "RotatedAdaptiveAssigner": ("models.assigners", "TASK_UTILS"),
    "GMIoURetinaHead": ("models.head", "MODELS"),
    "FusedEMA": ("models.weight_average", "MODELS"),
    "DOTAFolderDataset": ("datasets.folder", "DATASETS"),
    "LoadScene": ("datasets.transforms", "TRANSFORMS"),
    "DOTASceneMetric": ("evaluation.metric", "METRICS"),
    "GMIoURunner": ("engine.runner", "RUNNERS"),
    "Detector": ("inference.detector", None),
}


def resolve(name: str) -> Any:
    return getattr(import_module(f"gmiou_mmrotate.{NAMES[name][0]}"), name)


@dataclass(frozen=True)
class _Deferred:
    """Stands for a class in a registry, and imports it on first use."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return resolve(self.name)(*args, **kwargs)

    def __getattr__(self, attribute: str) -> Any:
        # Registries probe for other special names, which must not cost an import.
        if attribute.startswith("__") and attribute != "__name__":
            raise AttributeError(attribute)
        return getattr(resolve(self.name), attribute)


def _register(registries: ModuleType) -> None:
    # The root registries serve every scope: mmdet's as well as mmrotate's.
    for name, (_, registry) in NAMES.items():
        if registry:
            getattr(registries, registry).register_module(name, module=_Deferred(name), force=True)


class _RegisterOnImport(MetaPathFinder):
    """Registers our names as soon as something else imports MMEngine's registries."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "mmengine.registry":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


class _MissingMmcvOps(MetaPathFinder):
    """Supplies `mmcv._ext`. As the last finder, it is asked only if mmcv has no compiled one."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "mmcv._ext":
            return None
        return spec_from_file_location(name, Path(__file__).parent / "ops" / "mmcv_ext.py")


def install() -> None:
    sys.meta_path.append(_MissingMmcvOps())
    if "mmengine.registry" in sys.modules:
        _register(sys.modules["mmengine.registry"])
    else:
        sys.meta_path.insert(0, _RegisterOnImport())
