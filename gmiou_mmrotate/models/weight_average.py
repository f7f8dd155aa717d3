"""A moving average of the weights, for MMEngine's `EMAHook`."""

import torch
from mmengine.model import ExponentialMovingAverage
from torch import Tensor, nn


def _averaged_tensors(model: nn.Module) -> list[Tensor]:
    return [t.detach() for t in model.state_dict().values() if t.is_floating_point()]


class FusedEMA(ExponentialMovingAverage):
    """Averages weights and buffers in a few launches, where MMEngine's takes one a tensor.

    The average starts short and lengthens to `1 / momentum` steps, so that a brief run does not
    carry its initial weights to the end.
    """

    def __init__(self, model: nn.Module, momentum: float = 0.002) -> None:
        super().__init__(model, momentum=momentum, update_buffers=True)
        self._pairs = _averaged_tensors(self.module), _averaged_tensors(model)

    def update_parameters(self, model: nn.Module) -> None:
        weight = max(self.momentum, 10 / (10 + int(self.steps)))
        torch._foreach_lerp_(*self._pairs, weight)
        self.steps += 1
