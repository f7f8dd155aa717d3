"""Runs each of a device's kernels once on a small case, and compares it with the CPU's."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gmiou_mmrotate.ops.layout import AnchorsAndBoxes

# Far above float32's rounding, and far below a wrong formula. Indices must be equal.
TOLERANCE = 1e-4


def scattered_boxes(count: int, side: float) -> Tensor:
    """The same boxes on every host, with no random generator: steps of irrational length."""
    unit = np.arange(1, count + 1)[:, None] * np.sqrt([2, 3, 5, 7, 11]) % 1
    return torch.from_numpy(unit * (side, side, 30, 12, 3) + (0, 0, 6, 4, -1.5)).float()


def _anchors() -> tuple[Tensor, tuple[int, ...]]:
    """Two levels, the first of several runs. Shapes of one area tie around a small box."""
    levels = [
        [
            (x, y, 3 * stride * stretch, 3 * stride / stretch, 0)
            for y in range(0, 64, stride)
            for x in range(0, 64, stride)
            for stretch in (1, 0.7, 1.4)
        ]
        for stride in (8, 16)
    ]
    return torch.from_numpy(np.vstack(levels)).float(), tuple(map(len, levels))


def jobs(device: torch.device) -> dict[str, Callable[[ModuleType], Any]]:
    """Work for every kernel. No result lies near a threshold, so rounding changes no index."""
    anchors, level_sizes = _anchors()
    boxes, crowd = scattered_boxes(70, 64).to(device), scattered_boxes(300, 400).to(device)
    rows = torch.arange(len(crowd), device=device)
    offsets = torch.tensor([0, 3, len(boxes)], dtype=torch.int32, device=device)
    batch = AnchorsAndBoxes(anchors.to(device), boxes, offsets, rows[: len(boxes)] % 30 == 2)
    groups = torch.where(rows < 20, 0, 20).int()
    return {
        "IoU": lambda kernels: [kernels.pairwise_iou(boxes, boxes[:9], False, False)],
        "aligned IoU": lambda kernels: [kernels.aligned_iou(boxes, boxes + 1, False, False)],
        "NMS": lambda kernels: [kernels.survivors(crowd, rows, groups, 0.1)],
        "max-IoU assignment": lambda kernels: kernels.match_max_iou(
            batch, True, 0.5, 0.5, 0.4, 0.0
        ),
        "adaptive assignment": lambda kernels: kernels.match_adaptive(
            batch, False, 0.5, level_sizes, 9
        ),
    }


def agree(results: list[Tensor], expected: list[Tensor]) -> bool:
    return all(
        (result.shape, result.dtype) == (right.shape, right.dtype)
        and torch.allclose(result.cpu().double(), right.cpu().double(), rtol=0, atol=TOLERANCE)
        for result, right in zip(results, expected, strict=True)
    )


def find_fault(kernels: ModuleType, reference: ModuleType, device: torch.device) -> str | None:
    """What is wrong with `kernels` on `device`, if anything."""
    for name, job in jobs(device).items():
        expected = job(reference)
        try:
            if not agree(job(kernels), expected):
                return f"Triton's {name} differs from the CPU's"
        except Exception as error:
            return f"Triton's {name} raised {summarise(error)}"
    return None


def summarise(error: BaseException) -> str:
    """One line on the first cause. Triton wraps it in errors that only quote source code."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
