"""Codes for the angle. Those of the half turn cut it into bins, the first centred on -pi/2.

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


class QuarterTurnCoder:
    """A code of the angle modulo 90 degrees, under which a square has one label and not two.

    It decodes to [-pi/4, pi/4]. The regressed box says which quarter turn is meant.
    """

    encode_size: int

    def _phase(self, outputs: Tensor) -> Tensor:
        """`(..., 2)`: a positive multiple of (cos 4θ, sin 4θ)."""
        raise NotImplementedError

    def decode(self, outputs: Tensor, keepdim: bool = False) -> Tensor:
        cos, sin = self._phase(widen(outputs)).unbind(-1)
        angles = torch.atan2(sin, cos) / 4
        return angles.unsqueeze(-1) if keepdim else angles


def _phase_of(angles: Tensor) -> Tensor:
    return torch.stack(((4 * angles).cos(), (4 * angles).sin()), dim=-1)


class QuarterPhaseCoder(QuarterTurnCoder):
    """The angle as (cos 4θ, sin 4θ), for `PhaseLoss`."""

    encode_size = 2

    def encode(self, angles: Tensor) -> Tensor:
        return _phase_of(widen(angles.squeeze(-1) if angles.dim() > 1 else angles))

    def _phase(self, outputs: Tensor) -> Tensor:
        return outputs


class QuarterDCLCoder(QuarterTurnCoder):
    """Gray-coded DCL over a quarter turn, for `DCLLoss`.

    It decodes to the circular mean of the bins, each weighted by the probability of its bits, and
    so gives angles between the bins too.
    """

    def __init__(self, bits: int = 4) -> None:
        check_count("bits", bits, 2, 8)
        self.encode_size = bits
        self._half_turn = DCLCoder("gray", bits)

    def encode(self, angles: Tensor) -> Tensor:
        return self._half_turn.encode(2 * angles)

    def _phase(self, outputs: Tensor) -> Tensor:
        bins = torch.arange(2**self.encode_size, device=outputs.device, dtype=outputs.dtype)
        # Bit k of a Gray code, from the lowest, is a square wave with a period of 2^(k + 2) bins.
        places = self._half_turn._place_values(outputs.device)[:, None]
        codes = ((bins + places) / (2 * places)).floor() % 2
        # Sums and not matrix products, which autocast would round.
        chances = (outputs.unsqueeze(-1) * codes).sum(-2).softmax(-1)
        centres = _phase_of(_angle_of(bins, len(bins), keepdim=False) / 2)
        return (chances.unsqueeze(-1) * centres).sum(-2)
