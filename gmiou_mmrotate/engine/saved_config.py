"""Writing a config as Python that reads back to the same settings."""

import copy
import math
import pprint
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine.config import Config


class SavedConfig(Config):
    """MMEngine's own text cannot hold a class, and lets its loader expand `{{...}}` in strings."""

    @classmethod
    def of(cls, cfg: Config | dict) -> "SavedConfig":
        saved = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        object.__setattr__(saved, "__class__", cls)
        return saved

    @property
    def pretty_text(self) -> str:
        lines = []
        for name, value in sorted(self.to_dict().items()):
            source = pprint.pformat(_literal(value), width=100, compact=True, sort_dicts=False)
            lines.append(f"{name} = {source}\n".replace("\n ", "\n    " + " " * len(name)))
        # Two braces in a row can only be inside a string, where an escape means the same.
        return re.sub(r"(?<=\{)\{", r"\\x7b", "".join(lines))


class _NotFinite(float):
    def __repr__(self) -> str:
        return f"float('{float(self)}')"


def _literal(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_literal, value))
    if isinstance(value, np.ndarray | np.generic):
        return _literal(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return _NotFinite(value)
    if value is None or isinstance(value, int | float | range | set):
        return value
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"  # which a registry imports
    return str(value)
