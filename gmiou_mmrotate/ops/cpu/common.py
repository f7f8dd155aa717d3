"""The shared formulas under Numba, and a table of boxes that finds a box's neighbours."""

import inspect
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray
from torch import Tensor

from gmiou_mmrotate.ops import compiling, layout
from gmiou_mmrotate.ops.formulas import Box

BUNCH = 64  # boxes under one bounding box
STRETCH = 32 * BUNCH  # and under a larger one

helper = register_jitable(error_model="numpy", forceinline=True)

_xp = ModuleType("xp")
vars(_xp).update(
    abs=abs,
    cos=math.cos,
    sin=math.sin,
    divide=helper(lambda part, whole: part / whole),
    minimum=min,
    maximum=max,
    clamp=helper(lambda value, low, high: min(max(value, low), high)),
    where=helper(lambda condition, yes, no: yes if condition else no),
)
_formulas = compiling.compile_formulas(helper, xp=_xp)
describe, may_meet, overlap = (_formulas[name] for name in ("describe", "may_meet", "overlap"))
holds_centre = _formulas["holds_centre"]

_shared_files = [__file__, *map(inspect.getfile, (layout, *compiling.FORMULA_MODULES))]
_SHARED_DIGEST = zlib.crc32(b"".join(Path(file).read_bytes() for file in _shared_files))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache on disk."""
    # Numba's cache watches only a kernel's own file, but is named after the kernel.
    function.__qualname__ += f"_{_SHARED_DIGEST:08x}"
    return numba.njit(function, cache=True, nogil=True, error_model="numpy")


def array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


@helper
def box_at(table: NDArray[Any], i: int) -> Box:
    t = table
    return t[0, i], t[1, i], t[2, i], t[3, i], t[4, i], t[5, i], t[6, i], t[7, i]


@helper
def describe_row(boxes: NDArray[Any], i: int) -> Box:
    return describe(boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3], boxes[i, 4])


@helper
def _extend(extent: NDArray[Any], box: Box) -> None:
    for axis in range(2):
        # Comparisons, unlike min and max, are sure to pass over NaN.
        if box[axis] - box[axis + 2] < extent[axis]:
            extent[axis] = box[axis] - box[axis + 2]
        if box[axis] + box[axis + 2] > extent[axis + 2]:
            extent[axis + 2] = box[axis] + box[axis + 2]


@helper
def _reaches(box: Box, extents: NDArray[Any], level: int, i: int) -> bool:
    across = (box[0] - box[2] <= extents[level, i, 2]) & (box[0] + box[2] >= extents[level, i, 0])
    down = (box[1] - box[3] <= extents[level, i, 3]) & (box[1] + box[3] >= extents[level, i, 1])
    return across & down


@kernel
def _fill(boxes: NDArray[Any], table: NDArray[Any], extents: NDArray[Any]) -> None:
    for i in range(len(boxes)):
        box = describe_row(boxes, i)
        for field in range(8):
            table[field, i] = box[field]
        _extend(extents[0, i // BUNCH], box)
        _extend(extents[1, i // STRETCH], box)


def tabulate(boxes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The boxes described, (8, N) in float64, and the extents of each bunch and each stretch."""
    table = np.empty((8, len(boxes)))
    extents = np.full((2, -(-len(boxes) // BUNCH), 4), (np.inf, np.inf, -np.inf, -np.inf))
    _fill(boxes.astype(np.float64, copy=False), table, extents)
    return table, extents


@register_jitable
def neighbours(
    box: Box, table: NDArray[Any], extents: NDArray[Any], start: int, stop: int, found: NDArray[Any]
) -> int:
    """List in `found` the boxes from `start` to `stop` that may meet `box`, and count them."""
    count = 0
    while start < stop:
        if not _reaches(box, extents, 1, start // STRETCH):
            start += STRETCH - start % STRETCH
            continue
        end = min(start + BUNCH - start % BUNCH, stop)
        if _reaches(box, extents, 0, start // BUNCH):
            # Unsigned indices spare Numba's check for negative ones.
            for i in range(np.uint64(start), np.uint64(end)):
                found[np.uint64(count)] = i
                count += may_meet(box, box_at(table, i))
        start = end
    return count
