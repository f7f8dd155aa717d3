"""The `fast` setting of a config."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import torch

from gmiou_mmrotate.errors import GmiouError

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class FastSettings:
    """How the fast path runs on CUDA. On the CPU it is eager, and `"auto"` means fp32.

    Args:
        precision: `"bf16"`, `"fp16"`, `"fp32"`, or `"auto"`: bf16 where the GPU has it, else fp16.
        graph: Replay the network as a CUDA graph.
        compile: Put the training step through `torch.compile` first.
    """

    precision: str = "auto"
    graph: bool = True
    compile: bool = False

    @classmethod
    def parse(cls, setting: Mapping | bool) -> "FastSettings":
        options = setting if isinstance(setting, Mapping) else {}
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in known]:
            raise GmiouError(f"fast has no option {unknown[0]}; it has {', '.join(known)}")
        settings = cls(**options)
        if settings.precision not in ("auto", *_DTYPES):
            raise GmiouError(f"fast.precision must be auto, {', '.join(_DTYPES)}")
        return settings

    def on(self, device: torch.device) -> "FastSettings":
        """These settings, with what `device` decides filled in."""
        if device.type == "cuda":
            best = "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
        else:
            best = "fp32"
        settings = replace(self, precision=best) if self.precision == "auto" else self
        if device.type != "cuda":
            return replace(settings, graph=False, compile=False)
        if (self.graph or self.compile) and torch.__version__ < "2.1":
            warnings.warn("torch 2.0 runs slower, without CUDA graphs or compiling", stacklevel=2)
            return replace(settings, graph=False, compile=False)
        return settings

    def autocast(self, device: torch.device) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast(device.type, enabled=False)
        # In inference an outer autocast could keep a cached cast alive, and a graph would then
        # go on reading those stale weights.
        return torch.autocast(
            device.type, _DTYPES[self.precision], cache_enabled=torch.is_grad_enabled()
        )
