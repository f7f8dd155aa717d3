"""Checkpoints that are data: tensors and plain values, written whole, read without running code."""

import io
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import torch
from mmengine.utils import get_object_from_string

from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import atomic_path
from gmiou_mmrotate.registry import registered_as, tables

FORMAT = 2
MODEL_REGISTRIES = ("MODELS", "TASK_UTILS")
# Settings that say where a model's first weights come from.
WEIGHT_SETTINGS = re.compile(r"init_cfg|pretrained|.*checkpoint.*")
# Some of OpenMMLab's published files hold these, which the config sets and no model loads.
_NOT_WEIGHTS = ("data_preprocessor.mean", "data_preprocessor.std")


@dataclass(frozen=True)
class Description:
    """What it takes to use a checkpoint's weights without its config.

    Args:
        classes: The class names, in the order of the head's outputs.
        model: The config's `model`, as plain data.
        framing: How pixels reached the network.
        threshold: The score that gave these weights their best F1 in validation, over all classes.
    """

    classes: list[str]
    model: dict[str, Any]
    framing: Framing
    threshold: float | None = None

    def to_entry(self) -> dict[str, Any]:
        entry = {"format": FORMAT, "classes": self.classes, "model": self.model}
        return entry | asdict(self.framing) | {"threshold": self.threshold}

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> "Description | None":
        """None for a checkpoint that is not ours."""
        if "gmiou" not in checkpoint:
            return None
        entry = {key: value for key, value in checkpoint["gmiou"].items() if key != "format"}
        model, threshold = entry.pop("model"), entry.pop("threshold", None)
        if checkpoint["gmiou"]["format"] == 1:
            model = {**model, "test_cfg": without_old_caps(model.get("test_cfg") or {})}
        return cls(entry.pop("classes"), model, Framing.from_dict(entry), threshold)


def without_old_caps(test_cfg: Mapping[str, Any]) -> dict[str, Any]:
    """The configs of format 1 came with caps that lose objects on crowded tiles."""
    shipped = [("nms_pre", 2000), ("nms_pre", 300), ("max_per_img", 2000)]
    return {name: value for name, value in test_cfg.items() if (name, value) not in shipped}


def portable_model(setting: Any, key: str = "model") -> Any:
    """A config's `model` as plain data, with its types by name and no file of this machine."""
    if WEIGHT_SETTINGS.fullmatch(key):
        return None
    if isinstance(setting, Mapping):
        return {name: portable_model(item, str(name)) for name, item in setting.items()}
    if isinstance(setting, list | tuple):
        return type(setting)(portable_model(item, key) for item in setting)
    if key == "type" and isinstance(setting, str) and not registered_as(setting):
        setting = get_object_from_string(setting) or setting
    return _name_of(setting) if isinstance(setting, type) else plain(setting)


def _name_of(cls: type) -> str:
    """Its registered name, which outlives a move to another module, or else its import path."""
    for scope, table in tables(*MODEL_REGISTRIES):
        if table.get(cls.__name__) is cls:
            return f"{scope}.{cls.__name__}".removeprefix("mmengine.")
    return f"{cls.__module__}.{cls.__qualname__}"


def plain(value: Any) -> Any:
    """`value` in the few types that `torch.load(weights_only=True)` takes."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().contiguous()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list | range):
        return (tuple if isinstance(value, tuple) else list)(plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, str | Path):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    raise GmiouError(f"a checkpoint holds plain data only, not a {type(value).__name__}")


def write_checkpoint(checkpoint: Mapping[str, Any], path: Path) -> None:
    data = plain(checkpoint)
    for name, weights in data["state_dict"].items():
        if not weights.isfinite().all():
            raise GmiouError(
                f"{name} is not finite, so {path.name} was not written; lower the rate and "
                "--resume from the last checkpoint"
            )
    # Through memory, since torch's own writer hides a full disk behind an unrelated error.
    content = io.BytesIO()
    torch.save(data, content)
    with atomic_path(path) as aside, aside.open("wb") as file:
        file.write(content.getbuffer())
        file.flush()
        os.fsync(file.fileno())


class _Inert(dict):
    """Takes the place of each class and function that a foreign checkpoint names."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def local_copy(source: str) -> Path:
    """A path as it is; a URL's file, downloaded once into torch's cache."""
    if not str(source).startswith(("http://", "https://")):
        return Path(source)
    path = Path(torch.hub.get_dir()) / "checkpoints" / quote(source, safe="")[-200:]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(source, str(path))
    return path


def read_checkpoint(path: str | Path, device: str = "cpu") -> dict[str, Any]:
    """One of ours, whole; of any other, such as MMRotate's, the `state_dict` alone.

    On the device "meta", the tensors' values are not read.
    """
    with Path(path).expanduser().open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            checkpoint = _load_as_data(file, device)
        except Exception as error:
            advice = "; MMRotate's need torch 2.6" if torch.__version__ < "2.6" else ""
            raise GmiouError(
                f"{path} is truncated, or is no checkpoint that can be read without running code"
                + advice
            ) from error
    if isinstance(checkpoint, dict) and isinstance(checkpoint.get("gmiou"), dict):
        if (version := checkpoint["gmiou"].get("format")) not in (1, FORMAT):
            raise GmiouError(f"{path} has checkpoint format {version}: upgrade gmiou_mmrotate")
        return checkpoint
    weights = checkpoint.get("state_dict", checkpoint) if isinstance(checkpoint, dict) else None
    if not (isinstance(weights, dict) and weights and all(map(torch.is_tensor, weights.values()))):
        raise GmiouError(f"{path} holds no model weights")
    weights = {name.removeprefix("module."): value for name, value in weights.items()}
    return {"state_dict": {name: weights[name] for name in weights if name not in _NOT_WEIGHTS}}


def _load_as_data(file: io.BufferedReader, device: str) -> Any:
    serialization = torch.serialization
    if torch.__version__ < "2.6" or not serialization._is_zipfile(file):
        return torch.load(file, map_location="cpu", weights_only=True)
    foreign = serialization.get_unsafe_globals_in_checkpoint(file)
    file.seek(0)
    with serialization.safe_globals([(_Inert, name) for name in foreign]):
        return torch.load(file, map_location=device, weights_only=True)


def require_same_weights(model: torch.nn.Module, weights: Mapping[str, Any], source: Any) -> None:
    """MMEngine only warns of a mismatch, and then scores the layers it left random."""
    wanted = {name: tensor.shape for name, tensor in model.state_dict().items()}
    found = {name: tensor.shape for name, tensor in weights.items()}
    for name in {**wanted, **found}:
        if wanted.get(name) != found.get(name) and not name.endswith("num_batches_tracked"):
            shapes = (tuple(side[name]) if name in side else "absent" for side in (found, wanted))
            raise GmiouError(
                "{} does not fit this config: {} is {} in it and {} in the model".format(
                    source, name, *shapes
                )
            )
