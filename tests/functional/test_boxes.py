import math

import pytest
import shapely
import torch

from gmiou_mmrotate.functional import corners, long_edge
from tests.functional.oracles import boxes, polygon, random_pairs, shapely_iou


def test_long_edge_renames_the_sides_of_the_same_box():
    _, given = random_pairs(200)
    named = long_edge(given)
    assert (named[:, 2] >= named[:, 3]).all()
    torch.testing.assert_close(shapely_iou(named, given), torch.ones(200, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_edge_never_reaches_the_open_end_of_its_range(dtype):
    ends = torch.tensor([0, math.pi / 2, -math.pi / 2, math.pi, -1e-20], dtype=dtype)
    angles = torch.cat((ends, ends.nextafter(ends + 1), ends.nextafter(ends - 1)))
    for box in boxes([0, 0, 4, 2, 0], [0, 0, 2, 4, 0], dtype=dtype):
        given = box.repeat(len(angles), 1)
        given[:, 4] = angles
        named = long_edge(given)[:, 4]
        assert ((-math.pi / 2 <= named) & (named < math.pi / 2)).all()


def test_corners_run_clockwise_from_the_top_left():
    assert corners(boxes([10, 20, 4, 2, 0])).tolist() == [[[8, 19], [12, 19], [12, 21], [8, 21]]]


def test_corners_equal_shapelys_in_any_batch_shape():
    _, given = random_pairs(12)
    for box, points in zip(given, corners(given.view(3, 4, 5)).view(12, 4, 2), strict=True):
        assert shapely.Polygon(points.numpy()).hausdorff_distance(polygon(box)) < 1e-9
