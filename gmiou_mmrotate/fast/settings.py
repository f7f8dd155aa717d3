"""The `fast` setting of a config."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import torch

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.cpu.host import has_bf16
from gmiou_mmrotate.functional.options import check_choice, check_known

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class FastSettings:
    """The best that the fast path may try.

    Args:
        precision: `"bf16"`, `"fp16"`, `"fp32"`, or `"auto"`: bf16 where the GPU or the processor
            has it, else fp16 on a GPU and fp32 on the CPU.
        graph: On a GPU, replay the network as a CUDA graph.
        compile: Use `torch.compile`. `"auto"` does so for training on a GPU alone.
    """

    precision: str = "auto"
    graph: bool = True
    compile: bool | str = False

    @classmethod
    def parse(cls, setting: Mapping | bool) -> "FastSettings":
        try:
            if not isinstance(setting, Mapping):
                check_choice("fast", setting, (True, False))
                return cls()
            check_known("fast", setting, [field.name for field in fields(cls)])
            settings = cls(**setting)
            check_choice("fast.precision", settings.precision, ("auto", *DTYPES))
            check_choice("fast.graph", settings.graph, (True, False))
            check_choice("fast.compile", settings.compile, (True, False, "auto"))
        except ValueError as error:
            raise GmiouError(str(error)) from None
        return settings

    def on(self, device: torch.device) -> "FastSettings":
        """These settings, with what `device` decides filled in."""
        precision = best_precision(device) if self.precision == "auto" else self.precision
        if device.type == "cuda":
            return replace(self, precision=precision)
        return replace(self, precision=precision, graph=False, compile=self.compile is True)

    def autocast(self, device: torch.device) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast(device.type, enabled=False)
        # In inference an outer autocast could keep a cached cast alive, and a graph would then
        # go on reading those stale weights.
        return torch.autocast(
            device.type, DTYPES[self.precision], cache_enabled=torch.is_grad_enabled()
        )


def best_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    return "bf16" if device.type == "cpu" and has_bf16() else "fp32"
