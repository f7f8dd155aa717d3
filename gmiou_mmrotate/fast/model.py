"""The model wrapper through which MMEngine's loops reach the ladder."""

from typing import Any

import torch
from mmengine.registry import MODEL_WRAPPERS
from torch import Tensor, nn

from gmiou_mmrotate.fast.batches import Batch
from gmiou_mmrotate.fast.inference import Inference
from gmiou_mmrotate.fast.ladder import Ladder
from gmiou_mmrotate.fast.network import Network
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.fast.training import Training


@MODEL_WRAPPERS.register_module(force=True)
class FastModel(nn.Module):
    """Stands where MMEngine puts `DistributedDataParallel`.

    Only one of its two ladders holds graphs at a time, so their memory does not add up.
    """

    def __init__(self, module: nn.Module, settings: FastSettings, announce: bool = True) -> None:
        super().__init__()
        self.module = module
        self.network = Network(module, settings)
        self.step: Ladder | None = None
        self._detection = Inference(self.network)
        self.inference = Ladder(self._detection, announce)
        self.unread_log: dict[str, Tensor] = {}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def train_step(self, data: Batch | dict, optim_wrapper: FusedOptimWrapper) -> dict:
        """Returns nothing to log, since MMEngine would wait for it. See `LossWatchHook`."""
        self.inference.release()
        if unpacked := data.opened if isinstance(data, Batch) else data:
            data = Batch.pack(unpacked, self.network.padding)
        self.step = self.step or Ladder(Training(self.network, optim_wrapper))
        self.unread_log = self.step(data)
        return {}

    def val_step(self, data: dict) -> list:
        return self._detect(data, "val_step")

    def test_step(self, data: dict) -> list:
        return self._detect(data, "test_step")

    @torch.no_grad()
    def _detect(self, data: dict, step: str) -> list:
        if self.step:
            self.step.release()
        self._detection.step = step
        return self.inference(data)
