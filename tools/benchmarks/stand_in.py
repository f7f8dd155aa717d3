"""The stand-in's ops beside mmcv's compiled CPU kernels, forward and backward, in CPU time.

    PYTHONPATH=. .venv-upstream/bin/python -m tools.benchmarks.stand_in

It needs a compiled mmcv, such as the one that .ci/upstream.sh installs. The sizes are those of one
1024 px tile at stride 8, with 256 channels.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor

from gmiou_mmrotate.ops.mmcv_ext import entries
from gmiou_mmrotate.ops.mmcv_ext.missing import stand_in_is_used
from tools.benchmarks.timing import REHEARSAL, Row, table

SIDE, CHANNELS, ROIS = (16, 8, 16) if REHEARSAL else (128, 256, 512)
STRIDE = 8


@contextmanager
def on_the_stand_in() -> Iterator[None]:
    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("mmcv.ops.") and hasattr(module, "ext_module"):
                patches.enter_context(patch.object(module, "ext_module", entries))
        yield


def _cases() -> Iterator[tuple[str, Callable[[], Tensor]]]:
    from mmcv import ops
    from mmrotate.models.utils import ORConv2d

    torch.manual_seed(0)
    maps = torch.randn(1, CHANNELS, SIDE, SIDE, requires_grad=True)
    # A feature pyramid gives this stride the boxes of 112 to 224 px.
    centres, sides = torch.rand(ROIS, 2) * SIDE * STRIDE, 112 + 112 * torch.rand(ROIS, 2)
    image, angles = torch.zeros(ROIS, 1), 3 * torch.rand(ROIS, 1)
    rotated = torch.cat((image, centres, sides, angles), 1)
    upright = torch.cat((image, centres - sides / 2, centres + sides / 2), 1)
    yield (
        f"Rotated RoI align, {ROIS} boxes",
        lambda: ops.roi_align_rotated(maps, rotated, 7, 1 / STRIDE, 2, True, True),
    )
    yield f"Upright RoI align, {ROIS} boxes", lambda: ops.roi_align(maps, upright, 7, 1 / STRIDE)

    pixels = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).flip(1)
    boxes = torch.cat((STRIDE * (pixels + torch.randn(SIDE**2, 2)), torch.rand(SIDE**2, 3)), 1)
    yield "Rotated feature align", lambda: ops.rotated_feature_align(maps, boxes, 1 / STRIDE)

    convolution = ops.DeformConv2d(CHANNELS, CHANNELS, 3, padding=1)
    offsets = torch.randn(1, 18, SIDE, SIDE)
    yield "Deformable convolution, 3 x 3", lambda: convolution(maps, offsets)
    filters = ORConv2d(CHANNELS, CHANNELS // 8, 3, arf_config=(1, 8))
    yield "Active rotated filter", filters.rotate_arf


def _cpu_ms(op: Callable[[], Tensor]) -> float:
    """The least of as many runs as fit in two seconds."""
    times: list[float] = []
    while not times or (sum(times) < 2 and len(times) < 100 and not REHEARSAL):
        start = time.process_time()
        output = op()
        output.backward(output.detach())
        times.append(time.process_time() - start)
    return 1e3 * min(times)


def rows(device: str = "cpu") -> Iterator[Row]:
    compiled = not stand_in_is_used()
    for work, op in _cases():
        with on_the_stand_in():
            ours = _cpu_ms(op)
        peer = "mmcv's CPU kernel" + " (not installed)" * (not compiled)
        yield Row(f"{work}, forward and backward", peer, _cpu_ms(op) if compiled else None, ours, 1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(table(rows()))
