import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from gmiou_mmrotate import ops
from tests.boxes import random_boxes, retina_anchors

PI = math.pi


def polygons(boxes):
    x, y, w, h, angle = boxes.double().cpu().numpy().T[..., None]
    u, v = w / 2 * np.array([1, 1, -1, -1]), h / 2 * np.array([1, -1, -1, 1])
    cos, sin = np.cos(angle), np.sin(angle)
    return shapely.polygons(np.stack([x + u * cos - v * sin, y + u * sin + v * cos], -1))


def shapely_iou(a, b, mode="iou", horizontal=False):
    a, b = polygons(a)[:, None], polygons(b)
    if horizontal:
        a, b = shapely.envelope(a), shapely.envelope(b)
    # The grid keeps Shapely's own answer right where edges nearly coincide.
    common = shapely.area(shapely.intersection(a, b, grid_size=1e-11))
    whole = shapely.area(a) if mode == "iof" else shapely.area(a) + shapely.area(b) - common
    return common / whole


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((100, 100, 40, 20, 1.1), (100, 100, 41, 20, 1.1), 0.975610),
        ((100, 100, 40, 20, 0.6), (100, 100, 20, 40, 0.6 + PI / 2), 1),
        ((135.07, 406.72, 7.9e-7, 1971.1, 1.7708), (151.008, 436.217, 302.016, 313.735, 3.1184), 0),
        ((0, 0, 5, 10, PI / 6), (0, 0, 10, 5, PI / 3), 0.405827),
        ((4, 5, 8, 10, 0), (3, 4, 6, 8, 0), 48 / 80),
        ((0, 0, 40, 10, 0), (0, 0, 40, 10, PI / 6), 1 / 3),
        ((0, 0, 40, 10, 0), (8, 2, 40, 10, 0), 0.470588),
        ((0, 0, 50, 50, 0), (0, 0, 50, 50, PI / 4), 0.707107),
        ((0, 0, 1000, 0.1, 0.7), (0, 0, 40, 10, 0.5), 0.008230),
        ((0, 0, 40, 10, 0), (40, 0, 40, 10, 0), 0),
    ],
)
def test_known_values(a, b, expected, device):
    pair = torch.tensor([a, b], dtype=torch.float32, device=device)
    ious = ops.box_iou(pair, pair.flip(0), aligned=True)
    assert ious.tolist() == pytest.approx([expected] * 2, abs=2e-6)
    assert ((ious >= 0) & (ious <= 1)).all()


@pytest.mark.parametrize(
    ("shape", "mode", "horizontal"),
    [((130, 11), "iou", False), ((11, 70), "iof", False), ((11, 70), "iou", True)],
)
def test_matrix_agrees_with_shapely(shape, mode, horizontal, device):
    a, b = random_boxes(shape[0], 150, seed=1), random_boxes(shape[1], 150, seed=2)
    expected = shapely_iou(a, b, mode, horizontal)
    ious = ops.box_iou(a.to(device), b.to(device), mode=mode, horizontal=horizontal).cpu().numpy()
    np.testing.assert_allclose(ious, expected, atol=3e-6)
    assert 0.1 < (expected == 0).mean() < 0.9
    assert (ious[expected == 0] == 0).all()


@pytest.mark.parametrize("horizontal", [False, True])
def test_a_box_overlaps_itself_by_exactly_one(horizontal, device):
    boxes = random_boxes(500).to(device)
    assert (ops.box_iou(boxes, boxes, aligned=True, horizontal=horizontal) == 1).all()


def test_collinear_edges(device):
    a = random_boxes(300, 100)
    b, slide = a.clone(), torch.linspace(-1, 1, 300) * a[:, 2]
    b[:, 0] += slide * a[:, 4].cos()
    b[:, 1] += slide * a[:, 4].sin()
    expected = (a[:, 2] - slide.abs()) / (a[:, 2] + slide.abs())
    ious = ops.box_iou(a.to(device), b.to(device), aligned=True)
    torch.testing.assert_close(ious.cpu(), expected, atol=1e-5, rtol=0)


halves = st.integers(-12, 12).map(lambda n: n / 2)
sides = st.integers(1, 12)
grid_boxes = st.tuples(
    halves, halves, sides, sides, st.integers(-12, 12).map(lambda n: n * PI / 12)
)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_boxes_that_share_corners_and_edges_at_any_scale(scale, device):
    @given(st.lists(grid_boxes, min_size=4, max_size=8))
    def check(rows):
        boxes = torch.tensor(rows, dtype=torch.float32)
        scaled = (boxes * torch.tensor([scale] * 4 + [1])).to(device)
        ious = ops.box_iou(scaled, scaled).cpu()
        np.testing.assert_allclose(ious, shapely_iou(boxes, boxes), atol=5e-6)

    check()


def test_float64_keeps_map_coordinates(device):
    boxes = random_boxes(20, 100).double()
    far = (boxes + torch.tensor([5e5, 4e6, 0, 0, 0])).to(device)
    np.testing.assert_allclose(ops.box_iou(far, far).cpu(), shapely_iou(boxes, boxes), atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int64])
def test_coarse_types_and_strided_input_give_float32(dtype, device):
    boxes = random_boxes(12, 100).to(device, dtype)
    with_scores = torch.cat([boxes, boxes[:, :1]], dim=1)
    ious = ops.box_iou(with_scores[:, :5], boxes.float().requires_grad_())
    assert ious.dtype == torch.float32
    np.testing.assert_allclose(ious.cpu(), shapely_iou(boxes, boxes), atol=3e-6)


@pytest.mark.parametrize("horizontal", [False, True])
def test_degenerate_boxes_overlap_nothing(horizontal, device):
    nan, inf = math.nan, math.inf
    rows = [
        (0, 0, 0, 0, 0),
        (0, 0, 9, 0, 0),
        (0, 0, -4, -4, 0),
        (nan, 0, 9, 9, 0),
        (0, 0, 9, 9, nan),
    ]
    rows += [(0, 0, nan, 9, 0), (inf, 0, 9, 9, 0), (0, 0, inf, 9, 0), (0, 0, 9, 9, 0.5)]
    boxes = torch.tensor(rows, device=device)
    ious = ops.box_iou(boxes, boxes, horizontal=horizontal).flatten().tolist()
    assert ious[:-1] == [0] * 80
    assert ious[-1] == pytest.approx(1)


def test_empty_input(device):
    some, none = random_boxes(3).to(device), random_boxes(0).to(device)
    assert ops.box_iou(some, none).shape == (3, 0)
    assert ops.box_iou(none, some).shape == (0, 3)
    assert ops.box_iou(none, none, aligned=True).shape == (0,)


def test_bad_arguments():
    boxes = random_boxes(3)
    with pytest.raises(ValueError, match=r"b must be \(N, 5\)"):
        ops.box_iou(boxes, boxes[:, :4])
    with pytest.raises(ValueError, match="equally many"):
        ops.box_iou(boxes, boxes[:2], aligned=True)
    with pytest.raises(ValueError, match="mode"):
        ops.box_iou(boxes, boxes, mode="giou")
    with pytest.raises(ValueError, match="one device"):
        ops.box_iou(boxes, boxes.to("meta"))


@pytest.mark.cuda
def test_devices_agree_at_full_size():
    anchors, boxes = retina_anchors()[0], random_boxes(37)
    for a, b in ((anchors, boxes), (boxes, anchors)):
        on_gpu = ops.box_iou(a.cuda(), b.cuda()).cpu()
        torch.testing.assert_close(on_gpu, ops.box_iou(a, b), atol=1e-5, rtol=0)
