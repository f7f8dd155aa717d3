from itertools import pairwise

import numpy as np
import pytest
import torch

from gmiou_mmrotate import ops
from tests.boxes import random_boxes, retina_anchors

TIE = 0.9999


def make_batch(side, counts, device):
    """Anchors, level sizes and a batch in which every seventh box is an ignore region."""
    anchors, sizes = retina_anchors(side)
    boxes = random_boxes(sum(counts), side)
    boxes[1] = boxes[0]  # ties between objects
    boxes[2, 2:4] = 4  # ties between the anchors that contain it
    offsets = torch.tensor([0, *counts]).cumsum(0).int()
    ignored = torch.arange(len(boxes)) % 7 == 6
    boxes[ignored, 2:4] = 30
    return anchors.to(device), sizes, (boxes.to(device), offsets.to(device), ignored.to(device))


def images(batch):
    """Each image's rows of objects, and of ignore regions."""
    _, offsets, ignored = batch
    for start, stop in pairwise(offsets.tolist()):
        rows = torch.arange(start, stop, device=ignored.device)
        yield rows[~ignored[rows]], rows[ignored[rows]]


def hidden_by(regions, anchors, horizontal):
    return (ops.box_iou(anchors, regions, mode="iof", horizontal=horizontal) > 0.5).any(1)


def check_against_mmdet(side, counts, horizontal, rescue, device):
    from mmdet.models.task_modules.assigners import MaxIoUAssigner

    anchors, _, batch = make_batch(side, counts, device)
    boxes = batch[0]
    matches, ious = ops.assign_max_iou(anchors, *batch, horizontal=horizontal, rescue=rescue)
    assert (matches.dtype, matches.shape) == (torch.int32, (len(counts), len(anchors)))
    # The least positive `min_pos_iou` keeps mmdet clear of its fault at zero overlap.
    options = dict(
        match_low_quality=rescue is not None, iou_calculator=dict(type="mmdet.BboxOverlaps2D")
    )
    mmdet = MaxIoUAssigner(0.5, 0.4, rescue or 1e-30, **options)
    for image, (objects, regions) in enumerate(images(batch)):
        overlaps = ops.box_iou(boxes[objects], anchors, horizontal=horizontal)
        expected = mmdet.assign_wrt_overlaps(overlaps, objects)
        rows = torch.where(expected.gt_inds > 0, expected.labels, expected.gt_inds - 1)
        for row, iou in zip(objects, overlaps, strict=True):
            if rescue is not None and iou.max() >= max(rescue, 1e-30):
                rows[iou >= TIE * iou.max()] = row  # mmdet asks for equal bits
        hidden = hidden_by(boxes[regions], anchors, horizontal) & (rows < 0)
        rows[hidden], expected.max_overlaps[hidden] = ops.NEITHER, -1
        assert torch.equal(matches[image].long(), rows)
        torch.testing.assert_close(ious[image], expected.max_overlaps, atol=1e-6, rtol=0)
    assert {ops.NEITHER, ops.BACKGROUND} < set(matches.unique().tolist())
    assert (ious < 0).any()


@pytest.mark.parametrize(("horizontal", "rescue"), [(True, 0.0), (False, 0.3), (True, None)])
def test_max_iou_agrees_with_mmdet(horizontal, rescue, device):
    check_against_mmdet(40, (8, 0, 2), horizontal, rescue, device)


def test_a_crowded_image_agrees_with_mmdet(device):
    """On a GPU, several programs share its boxes."""
    check_against_mmdet(24, (70,), True, 0.0, device)


@pytest.mark.parametrize("horizontal", [True, False])
def test_max_iou_agrees_with_mmdet_at_full_size(horizontal, device):
    check_against_mmdet(1024 if device == "cuda" else 384, (300, 0, 31), horizontal, 0.0, device)


def literal_atss(anchors, sizes, boxes, topk):
    """Each anchor's object, or -1, found one object at a time from the whole matrices."""
    ious = ops.box_iou(boxes, anchors).cpu().numpy()
    anchors, claims = anchors.cpu().numpy(), {}
    for row, (x, y, w, h, angle) in enumerate(boxes.cpu().numpy()):
        dx, dy = anchors[:, 0] - x, anchors[:, 1] - y
        levels = np.split(np.arange(len(anchors)), np.cumsum(sizes)[:-1])
        distances = dx * dx + dy * dy
        near = [level[np.argsort(distances[level], kind="stable")[:topk]] for level in levels]
        near = np.sort(np.concatenate(near))
        threshold = TIE * (ious[row, near].mean() + ious[row, near].std(ddof=1))
        u, v = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
        best = near[ious[row, near] >= TIE * ious[row, near].max()][0]
        for a in near:
            inside = abs(u[a]) < w / 2 and abs(v[a]) < h / 2
            if ious[row, a] > 0 and (a == best or (inside and ious[row, a] >= threshold)):
                claims[a] = max(claims.get(a, ()), (bool(a == best), ious[row, a], -row))
    matches = np.full(len(anchors), -1)
    matches[list(claims)] = [-claim[2] for claim in claims.values()]
    return torch.from_numpy(matches).to(boxes.device)


def check_against_atss(side, counts, topk, device):
    anchors, sizes, batch = make_batch(side, counts, device)
    boxes = batch[0]
    matches, ious = ops.assign_adaptive(anchors, sizes, *batch, topk=topk)
    assert matches.dtype == torch.int32
    for image, (objects, regions) in enumerate(images(batch)):
        local = literal_atss(anchors, sizes, boxes[objects], topk)
        expected = torch.where(hidden_by(boxes[regions], anchors, False), -2, -1)
        positive = local >= 0
        expected[positive] = objects[local[positive]]
        assert torch.equal(matches[image].long(), expected)
        matched = ops.box_iou(boxes[expected[positive]], anchors[positive], aligned=True)
        torch.testing.assert_close(ious[image, positive], matched)


def test_adaptive_agrees_with_the_literal_rule(device):
    check_against_atss(40, (7, 0, 1), 12, device)


@pytest.mark.parametrize("topk", [1, 9, 81, 128])
def test_adaptive_agrees_with_the_literal_rule_at_full_size(topk, device):
    check_against_atss(1024 if device == "cuda" else 512, (20, 0, 11), topk, device)


@pytest.mark.parametrize("horizontal", [True, False])
@pytest.mark.parametrize("corner", [0, 904])
def test_anchors_of_one_area_around_a_small_object_tie(corner, horizontal, device):
    anchors, sizes = retina_anchors(40)
    anchors[:, :2] += corner
    # As in MMRotate, the sides come from rounded corners, so the areas differ in their last bits.
    anchors[:, 2:4] = (anchors[:, :2] + anchors[:, 2:4] / 2) - (
        anchors[:, :2] - anchors[:, 2:4] / 2
    )
    box = torch.tensor([[corner + 21.5, corner + 21.5, 12, 6, 0]])
    within = ((anchors[:, :2] - box[:, :2]).abs() <= (anchors[:, 2:4] - box[:, 2:4]) / 2).all(1)
    tied = (within & (anchors[:, 2:4].prod(1).round() == 32 * 32)).nonzero().view(-1).tolist()
    assert len(tied) == 18
    assert len(anchors[tied, 2:4].double().prod(1).unique()) > 1

    batch = [each.to(device) for each in (box, torch.tensor([0, 1]), torch.tensor([False]))]
    matches, _ = ops.assign_max_iou(anchors.to(device), *batch, horizontal=horizontal)
    assert (matches[0] == 0).nonzero().view(-1).tolist() == tied
    # No centre is within the object, so it keeps only its best candidate: the first of the tied.
    batch[0][0, 3] = 4
    matches, _ = ops.assign_adaptive(anchors.to(device), sizes, *batch, horizontal=horizontal)
    nearest = (anchors[:, :2] == corner + 24).all(1).nonzero()[0].item()
    assert (matches[0] == 0).nonzero().view(-1).tolist() == [nearest]


def test_boxes_that_belong_to_no_image_take_no_anchor(device):
    anchors, sizes, (boxes, offsets, ignored) = make_batch(32, (1, 2, 1), device)
    batch = boxes, offsets[1:3], ignored
    for matches, _ in (
        ops.assign_max_iou(anchors, *batch),
        ops.assign_adaptive(anchors, sizes, *batch),
    ):
        assert set(matches[matches >= 0].tolist()) == {1, 2}


@pytest.fixture(params=["max_iou", "adaptive"])
def assign(request, device):
    """Assigns one image of 32 px, given as lists, and an empty one."""
    anchors, sizes = retina_anchors(32)

    def run(objects, regions=()):
        boxes = torch.tensor([*objects, *regions], dtype=torch.float32, device=device).view(-1, 5)
        offsets = torch.tensor([0, len(boxes), len(boxes)], device=device)
        batch = boxes, offsets, torch.arange(len(boxes), device=device) >= len(objects)
        if request.param == "adaptive":
            matches, _ = ops.assign_adaptive(anchors.to(device), sizes, *batch)
        else:
            matches, _ = ops.assign_max_iou(anchors.to(device), *batch)
        assert (matches[1] == ops.BACKGROUND).all()
        return set(matches[0].tolist())

    return run


def test_no_objects(assign):
    assert assign([]) == {ops.BACKGROUND}


def test_an_object_that_overlaps_no_anchor_gets_none(assign):
    nan = float("nan")
    assert assign([(5000, 5000, 9, 9, 0), (9, 9, 0, 0, 0), (nan, 9, 9, 9, 0)]) == {ops.BACKGROUND}


def test_a_needle_between_the_anchors_centres_gets_one(assign):
    assert 0 in assign([(12, 12, 300, 2, 0)])


def test_an_ignored_object_alone_is_not_background(assign):
    assert assign([], [(8, 8, 40, 40, 0.2)]) == {ops.BACKGROUND, ops.NEITHER}


def test_an_object_inside_an_ignore_region_keeps_its_anchors(assign):
    assert 0 in assign([(16, 16, 30, 20, 0)], [(16, 16, 300, 300, 0)])


def test_bad_arguments():
    anchors, sizes, (boxes, offsets, ignored) = make_batch(32, (3,), "cpu")
    with pytest.raises(ValueError, match="ignored"):
        ops.assign_max_iou(anchors, boxes, offsets, ignored[1:])
    with pytest.raises(ValueError, match="level_sizes"):
        ops.assign_adaptive(anchors, sizes[1:], boxes, offsets, ignored)
    with pytest.raises(ValueError, match="topk"):
        ops.assign_adaptive(anchors, sizes, boxes, offsets, ignored, topk=129)


@pytest.mark.cuda
def test_no_synchronisation_and_flat_memory_at_full_size():
    anchors, sizes, batch = make_batch(1024, (2000, 2000), "cuda")

    def assign_both():
        ops.assign_max_iou(anchors, *batch)
        ops.assign_adaptive(anchors, sizes, *batch)

    assign_both()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assign_both()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - before < 100 * 2**20
