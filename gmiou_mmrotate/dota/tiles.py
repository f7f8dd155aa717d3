"""The tiling rule and the names of tiles, both as MMRotate has them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gmiou_mmrotate.errors import GmiouError

PADDING = (104, 116, 124)  # ImageNet's mean colour, as BGR
# A smaller number in a tile's name is DOTA_devkit's scale, not a window size.
MIN_WINDOW = 16
MAX_WINDOW = 16_384
MAX_WINDOWS = 1_000_000

_OFFSET = r"(0|[1-9]\d{0,8})"  # No splitter writes a leading zero, but dates have them.
_TILE_NAME = re.compile(rf"(.+)__(\d{{1,9}}(?:\.\d{{1,20}})?)__{_OFFSET}___{_OFFSET}", re.ASCII)


class Window(NamedTuple):
    """A square of a scene, in pixels from the scene's top left corner."""

    x: int
    y: int
    size: int


class TileName(NamedTuple):
    """Where a tile lies: scene point = (tile point + (x, y)) / scale."""

    scene: str
    x: int = 0
    y: int = 0
    scale: float = 1.0
    size: int | None = None


def window_shapes(
    size: int | Sequence[int], gap: int | Sequence[int], rates: Sequence[float]
) -> list[tuple[int, int]]:
    """The (size, gap) of the windows at each rate. A rate of 0.5 doubles both."""
    sizes = size if isinstance(size, Sequence) else [size]
    gaps = gap if isinstance(gap, Sequence) else [gap]
    if not sizes or len(sizes) != len(gaps):
        raise ValueError(f"give one gap for each size, not {len(gaps)} for {len(sizes)}")
    if not rates or not all(1e-3 <= rate <= 1e3 for rate in rates):
        raise ValueError(f"rates must lie between 0.001 and 1000, not {list(rates)}")
    pairs = list(zip(sizes, gaps, strict=True))
    shapes = [(int(side / rate), int(overlap / rate)) for rate in rates for side, overlap in pairs]
    for side, overlap in shapes:
        if not MIN_WINDOW <= side <= MAX_WINDOW:
            raise ValueError(f"size / rate must be {MIN_WINDOW} to {MAX_WINDOW} px, not {side}")
        if not 0 <= overlap < side:
            raise ValueError(f"the gap must be from 0 to below the size {side}, not {overlap}")
    return shapes


def windows(
    width: int,
    height: int,
    size: int | Sequence[int] = 1024,
    gap: int | Sequence[int] = 150,
    rates: Sequence[float] = (1.0,),
    min_fill: float = 0.6,
) -> list[Window]:
    """Cover a scene with windows that overlap by `gap`, row by row from its top.

    The last window of a row or column is moved back to end at the scene's edge. A size whose
    windows the scene fills by `min_fill` or less is left out, unless no size does better.
    """
    shapes = window_shapes(size, gap, rates)
    fills = [min(width, side) * min(height, side) / side**2 for side, _ in shapes]
    least = min_fill if max(fills) > min_fill else max(fills) - 0.01
    grids = [
        (side, _starts(width, side, overlap), _starts(height, side, overlap))
        for (side, overlap), fill in zip(shapes, fills, strict=True)
        if fill > least
    ]
    if sum(len(xs) * len(ys) for _, xs, ys in grids) > MAX_WINDOWS:
        raise GmiouError(
            f"{width} x {height} px would make over {MAX_WINDOWS:,} tiles: "
            "use a larger size or a smaller gap"
        )
    # Two rates can round to one size, and so give a window twice.
    distinct = {Window(x, y, side) for side, xs, ys in grids for y in ys for x in xs}
    return sorted(distinct, key=lambda window: (window.y, window.size, window.x))


def _starts(length: int, size: int, gap: int) -> list[int]:
    last = max(length - size, 0)
    return [*range(0, last, size - gap), last]


def tile_name(scene: str, window: Window) -> str:
    return f"{scene}__{window.size}__{window.x}___{window.y}"


def parse_tile_name(name: str) -> TileName:
    """Read a tile name of MMRotate or DOTA_devkit. Any other name is a whole scene."""
    match = _TILE_NAME.fullmatch(name)
    if not match or not float(match[2]):
        return TileName(name)
    scene, field, x, y = match.groups()
    if field.isdigit() and int(field) >= MIN_WINDOW:
        return TileName(scene, int(x), int(y), size=int(field))
    return TileName(scene, int(x), int(y), scale=float(field))


def is_tile(name: str) -> bool:
    return parse_tile_name(name).scene != name
