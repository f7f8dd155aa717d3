"""Angles as classes. Both coders cut the half turn into bins, the first centred on -pi/2.

They are called as MMRotate's angle coders are, but need only torch. They make their constants on
the device at each call, so that a CUDA graph can hold them.
"""

import math

import torch
from torch import Tensor

from gmiou_mmrotate.functional.options import check_choice, check_count, check_positive
from gmiou_mmrotate.functional.pairs import widen


def _bin_of(angles: Tensor, bins: int) -> Tensor:
    # MMRotate's heads pass a column.
    angles = angles.squeeze(-1) if angles.dim() > 1 else angles
    return ((widen(angles) + math.pi / 2) * (bins / math.pi)).round().int() % bins


def _angle_of(index: Tensor, bins: int, keepdim: bool) -> Tensor:
    angles = index.float() * (math.pi / bins) - math.pi / 2
    return angles.unsqueeze(-1) if keepdim else angles


class DCLCoder:
    """Densely coded labels (Yang et al., 2021): the bin's number as `bits` bits, highest first.

    Args:
        code: "gray", "binary" or "hybrid": one plain top bit, the rest in Gray code. A square's
            two valid labels, 90 degrees apart, then differ in the top bit alone.
    """

    def __init__(self, code: str = "gray", bits: int = 8, angle_version: str = "le90") -> None:
        check_choice("angle_version", angle_version, ["le90"])
        check_choice("code", code, ("gray", "binary", "hybrid"))
        check_count("bits", bits, 2, 16)
        self.code = code
        self.encode_size = bits

    def _place_values(self, device: torch.device) -> Tensor:
        return torch.arange(self.encode_size - 1, -1, -1.0, device=device).exp2().round()

    def encode(self, angles: Tensor) -> Tensor:
        """`(N,)` or `(N, 1)` long-edge angles in radians to `(N, encode_size)` zeros and ones."""
        bins = 2**self.encode_size
        index = _bin_of(angles, bins)
        if self.code != "binary":
            index = index ^ ((index if self.code == "gray" else index % (bins // 2)) >> 1)
        return (index.unsqueeze(-1) & self._place_values(angles.device).int() != 0).float()

    def decode(self, logits: Tensor, keepdim: bool = False) -> Tensor:
        """`(..., encode_size)` logits to radians in [-pi/2, pi/2): `(...)` or `(..., 1)`."""
        # In floating point, because ONNX has few operators on bits.
        bits = (logits > 0).float()
        if self.code == "gray":
            bits = bits.cumsum(-1) % 2
        elif self.code == "hybrid":
            bits = torch.cat((bits[..., :1], bits[..., 1:].cumsum(-1) % 2), dim=-1)
        index = (bits * self._place_values(logits.device)).sum(-1)
        return _angle_of(index, 2**self.encode_size, keepdim)


class CSLAngleCoder:
    """Circular smooth labels (Yang and Yan, 2020): a window that is 1 at the angle's bin.

    Args:
        window: "gaussian", "triangle", "rect" or "pulse".
        radius: In bins: the Gaussian's standard deviation, or how far the others reach.
    """

    def __init__(
        self,
        bins: int = 90,
        window: str = "gaussian",
        radius: float = 3.0,
        angle_version: str = "le90",
    ) -> None:
        check_choice("angle_version", angle_version, ["le90"])
        check_count("bins", bins, 2, 3600)
        check_choice("window", window, ("gaussian", "triangle", "rect", "pulse"))
        check_positive("radius", radius)
        self.encode_size = bins
        self.window = window
        self.radius = radius

    def encode(self, angles: Tensor) -> Tensor:
        """`(N,)` or `(N, 1)` long-edge angles in radians to `(N, encode_size)` labels in [0, 1]."""
        bins = self.encode_size
        index = _bin_of(angles, bins).float().unsqueeze(-1)
        apart = (index - torch.arange(bins, device=angles.device)).abs()
        apart = apart.minimum(bins - apart)
        if self.window == "gaussian":
            return (apart.square() / (-2 * self.radius**2)).exp()
        if self.window == "triangle":
            return (1 - apart / self.radius).relu()
        return (apart <= (self.radius if self.window == "rect" else 0)).float()

    def decode(self, logits: Tensor, keepdim: bool = False) -> Tensor:
        """`(..., encode_size)` logits to radians in [-pi/2, pi/2): `(...)` or `(..., 1)`."""
        return _angle_of(logits.argmax(-1), self.encode_size, keepdim)
