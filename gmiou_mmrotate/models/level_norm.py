"""Batch norm for towers that several levels share."""

from typing import Any

from torch import Tensor, nn


class LevelBatchNorm(nn.Module):
    """One batch norm for each level, since the levels' features differ in mean and spread.

    It serves as `GMIoURetinaHead`'s `norm_cfg`. The head says how many levels there are, and which
    is passing through. Options go to `nn.BatchNorm2d`.
    """

    _abbr_ = "bn"

    def __init__(self, channels: int, **options: Any) -> None:
        super().__init__()
        self._channels, self._options = channels, options
        self.norms = nn.ModuleList()
        self.level = 0

    def make_levels(self, count: int) -> None:
        self.norms.extend(nn.BatchNorm2d(self._channels, **self._options) for _ in range(count))

    def forward(self, features: Tensor) -> Tensor:
        if not self.norms:
            raise ValueError("LevelBatchNorm works only as the norm_cfg of GMIoURetinaHead")
        return self.norms[self.level](features)
