"""The settings of a split."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.split.tile_files import TILE_SUFFIXES
from gmiou_mmrotate.dota.tiles import PADDING, window_shapes


@dataclass(frozen=True)
class Tiling:
    """All that decides a tile's name, pixels and labels. A folder holds tiles of one tiling."""

    size: int | Sequence[int] = 1024
    gap: int | Sequence[int] = 150
    rates: Sequence[float] = (1.0,)
    min_fill: float = 0.6  # of a window, by the scene
    min_share: float = 0.7  # of an object, in a window
    padding: Sequence[int] | None = PADDING
    suffix: str = ".png"
    bands: Bands = AUTOMATIC

    def __post_init__(self) -> None:
        window_shapes(self.size, self.gap, self.rates)
        if not (0 <= self.min_fill < 1 and 0 <= self.min_share <= 1):
            raise ValueError("the least fill must lie in [0, 1), and the least share in [0, 1]")
        padding = PADDING if self.padding is None else self.padding
        if len(padding) != 3 or not all(0 <= value <= 255 for value in padding):
            raise ValueError("the padding must be blue, green and red, each from 0 to 255")
        if self.suffix not in TILE_SUFFIXES:
            raise ValueError(f"tiles can be {', '.join(TILE_SUFFIXES)}, not {self.suffix}")

    def settings(self) -> dict[str, Any]:
        """As plain data, the same for any two ways to ask for the same windows."""
        settings = asdict(self)
        shapes = window_shapes(*(settings.pop(name) for name in ("size", "gap", "rates")))
        return {"sizes_and_gaps": sorted(set(shapes)), **settings}
