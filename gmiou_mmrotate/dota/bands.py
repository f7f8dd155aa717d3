"""From the bands and values that a file holds to the three 8-bit channels that a network sees."""

import math
from dataclasses import dataclass

import numpy as np

from gmiou_mmrotate.errors import GmiouError

PERCENTILES = (0.1, 99.9)
SAMPLE_SIDE = 1024  # the percentiles come from at most this many rows and columns


@dataclass(frozen=True)
class Bands:
    """The user's choice of bands and scaling. What is left as None is chosen for each scene.

    `order` names the bands for red, green and blue, counted from 1, or one band for grey.
    `value_range` holds the values that become 0 and 255.
    """

    order: tuple[int, ...] | None = None
    value_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.order is not None and (len(self.order) not in (1, 3) or min(self.order) < 1):
            raise ValueError("give one band, or three for red, green and blue, counted from 1")
        if self.value_range and not 0 < self.value_range[1] - self.value_range[0] < math.inf:
            raise ValueError("the range needs a low value and then a higher one, both finite")

    def choose(self, count: int, default: tuple[int, ...], source: object) -> tuple[int, ...]:
        """The bands to read from `source`, which has `count` of them."""
        if self.order and max(self.order) > count:
            raise GmiouError(f"{source}: no band {max(self.order)}: choose from 1 to {count}")
        return self.order or default


AUTOMATIC = Bands()


def stretch_range(sample: np.ndarray) -> tuple[float, float]:
    """One range for all the bands of a scene, so that its colours keep their balance."""
    values = np.ma.masked_invalid(sample).compressed().astype(np.float64)
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, PERCENTILES)
    if low == high:
        low, high = values.min(), values.max()
    return float(low), float(high if high > low else low + max(abs(low), 1))


def to_bgr(values: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    """Turn (1 or 3, H, W) grey or RGB values into (H, W, 3) BGR. Masked and NaN become black."""
    if value_range:
        low, high = value_range
        scaled = np.ma.getdata(values).astype(np.result_type(values.dtype, np.float32))
        scaled[np.ma.getmaskarray(values) | np.isnan(scaled)] = low
        scaled.clip(low, high, out=scaled)
        scaled -= low
        scaled *= 255 / (high - low)
        values = np.rint(scaled, out=scaled).astype(np.uint8)
    return np.stack(list(values[::-1]) * (3 // len(values)), axis=-1)


def describe(order: tuple[int, ...], value_range: tuple[float, float] | None) -> str:
    shown = f"band {order[0]} as grey" if len(order) == 1 else f"bands {order} as RGB"
    if value_range is None:
        return shown
    return f"{shown}, values {value_range[0]:g} to {value_range[1]:g} as 0 to 255"
