"""What the assigners' kernels share on every device."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from torch import Tensor

BACKGROUND = -1
NEITHER = -2
# An IoU ties with a higher one from this fraction of it. Anchors of one nominal area differ in
# their last bits, and so do two devices, so equality would leave the choice to rounding.
TIE = 1 - 1e-4
# Neighbours in an anchor list are neighbours in the image, so a run of them is ruled out at once.
RUN = 128


class AnchorsAndBoxes(NamedTuple):
    """An assigner's inputs, contiguous: float32 anchors and boxes, int32 offsets, bool flags."""

    anchors: Tensor
    boxes: Tensor
    offsets: Tensor
    ignored: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        """That of the results: images by anchors."""
        return len(self.offsets) - 1, len(self.anchors)


def cut_into_runs(level_sizes: Sequence[int]) -> tuple[list[int], list[int]]:
    """Each level's first run, and each run's first anchor. Both lists end with the total."""
    levels = [range(*ends, RUN) for ends in pairwise(accumulate(level_sizes, initial=0))]
    starts = [start for level in levels for start in level]
    return list(accumulate(map(len, levels), initial=0)), [*starts, sum(level_sizes)]
