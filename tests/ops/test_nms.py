import math
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pytest
import torch

from gmiou_mmrotate import ops
from gmiou_mmrotate.ops import cpu
from tests.boxes import random_boxes


def greedy(boxes, scores, threshold, labels):
    """The rule as written, on rows of `box_iou`, which is tested against Shapely.

    On the CPU those come from Numba, even when Triton's slow interpreter is in use.
    """
    ranking = torch.from_numpy(np.argsort(-scores.cpu().numpy(), kind="stable")).to(boxes.device)
    boxes, labels = boxes[ranking], labels[ranking]
    iou = (
        ops.box_iou
        if boxes.is_cuda
        else partial(cpu.pairwise_iou, horizontal=False, over_first=False)
    )
    dropped, kept = np.zeros(len(boxes), bool), []
    for start in range(0, len(boxes), 1000):
        rows = slice(start, start + 1000)
        clashes = (iou(boxes[rows], boxes) > threshold) & (labels[rows, None] == labels)
        for i, clash in enumerate(clashes.cpu().numpy(), start):
            if not dropped[i]:
                kept.append(i)
                dropped |= clash
    return ranking[kept].tolist()


def check_random(count, side, classes, threshold, device):
    generator = torch.Generator().manual_seed(count)
    boxes = random_boxes(count, side, seed=count).to(device)
    scores = torch.rand(count, generator=generator).round(decimals=2).to(device)
    # Squaring gives groups of very different sizes.
    labels = (torch.rand(count, generator=generator) ** 2 * classes).long().to(device) - 1
    kept = ops.nms(boxes, scores, threshold, labels if classes > 1 else None)
    assert (kept.dtype, kept.device) == (torch.int64, boxes.device)
    assert kept.tolist() == greedy(boxes, scores, threshold, labels)


def test_near_twins_lose_one(device):
    boxes = torch.tensor([[839, 1021, 214, 174, 1.05], [839, 1021, 215, 174, 1.05]], device=device)
    assert ops.nms(boxes, torch.tensor([0.8, 0.9], device=device), 0.5).tolist() == [1]


def test_equal_boxes_of_different_classes_both_stay(device):
    boxes = torch.tensor([[9.0, 9, 20, 10, 0.3]] * 3, device=device)
    scores, labels = torch.ones(3, device=device), torch.tensor([7, 2, 7], device=device)
    assert ops.nms(boxes, scores, 0.5, labels).tolist() == [0, 1]


def test_an_iou_equal_to_the_threshold_drops_nothing(device):
    boxes = torch.tensor([[0.0, 0, 4, 4, 0], [0, 0, 4, 2, 0], [4, 0, 4, 4, 0]], device=device)
    scores = torch.ones(3, device=device)
    assert ops.nms(boxes, scores, 0.5).tolist() == [0, 1, 2]
    assert ops.nms(boxes, scores, 0).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("count", "side", "classes", "threshold"), [(33, 100, 1, 0.1), (600, 900, 4, 0.05)]
)
def test_agrees_with_the_greedy_rule(count, side, classes, threshold, device):
    check_random(count, side, classes, threshold, device)


def test_a_chain_keeps_every_other_box(device):
    """Each box's fate rests on the one before it, across every block and chunk."""
    boxes = torch.tensor([[6.0 * i, 0, 10, 10, 0] for i in range(-1, 560)], device=device)
    boxes[0, 1] = 50
    kept = ops.nms(boxes, torch.ones(len(boxes), device=device), 0.1)
    assert kept.tolist() == [0, *range(1, len(boxes), 2)]


def test_a_broken_box_harms_no_other(device):
    rows = [[math.nan, 0, 9, 9, 0], [0, 0, 0, 0, 0], [0, 0, 9, 9, 0], [1, 0, 9, 9, 0]]
    boxes = torch.tensor(rows, dtype=torch.float64, device=device)
    assert ops.nms(boxes, torch.ones(4, device=device), 0.1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("labelled", [False, True])
def test_a_nan_score_ranks_last(labelled, device):
    boxes = torch.tensor([[x, 0, 9.0, 9, 0] for x in (0, 1, 50, 100, 150)], device=device)
    scores = torch.tensor([math.nan, 0.9, -math.nan, -5, math.inf], device=device)
    labels = torch.zeros(5, device=device).long() if labelled else None
    assert ops.nms(boxes, scores, 0.1, labels).tolist() == [4, 1, 3, 2]


def test_a_dense_tile_at_full_size(device):
    """Thirty boxes on each of 10,000 objects."""
    generator = torch.Generator().manual_seed(0)
    objects = torch.tensor(
        [[x, y, 8, 4, 0.5] for x in range(0, 1000, 10) for y in range(0, 1000, 10)]
    )
    boxes = objects.repeat(30, 1) + 0.2 * torch.rand(300_000, 5, generator=generator)
    scores = torch.randperm(300_000, generator=generator).float()
    ops.nms(boxes[:2].to(device), scores[:2].to(device), 0.1)
    tracemalloc.start()  # it sees NumPy's arrays
    kept = ops.nms(boxes.to(device), scores.to(device), 0.1).cpu()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(scores[kept].tolist()) == sorted(scores.view(30, -1).amax(0).tolist())
    assert peak < 200 * len(boxes)


def test_empty_input(device):
    kept = ops.nms(torch.zeros(0, 5, device=device), torch.zeros(0, device=device), 0.1)
    assert (kept.shape, kept.dtype) == ((0,), torch.int64)


def test_bad_arguments():
    boxes, scores = random_boxes(3), torch.ones(3)
    with pytest.raises(ValueError, match=r"labels must be \(3,\)"):
        ops.nms(boxes, scores, 0.1, scores[:2])
    with pytest.raises(ValueError, match="iou_threshold"):
        ops.nms(boxes, scores, math.nan)


@pytest.mark.parametrize("classes", [1, 40])
def test_agrees_at_full_size(classes, device):
    check_random(4000, 1024, classes, 0.1, device)


@pytest.mark.cuda
@pytest.mark.parametrize(("side", "classes"), [(4000, 1), (200, 1), (1024, 120), (1024, 3)])
def test_several_chunks_at_full_size(side, classes):
    check_random(40_001, side, classes, 0.1, "cuda")


@pytest.mark.cuda
def test_one_synchronisation_and_bounded_memory_at_full_size():
    boxes, scores = random_boxes(200_000, 20_000).cuda(), torch.rand(200_000).cuda()
    labels = torch.arange(200_000).cuda() % 2
    ops.nms(boxes[:9], scores[:9], 0.1, labels[:9])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ops.nms(boxes, scores, 0.1, labels)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 1
    assert torch.cuda.max_memory_allocated() - before < 100 * 2**20
