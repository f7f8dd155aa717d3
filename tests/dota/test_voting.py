import numpy as np
from shapely import Polygon

from gmiou_mmrotate.dota.geometry.polygons import rectangle_corners
from gmiou_mmrotate.dota.merge.voting import vote


def ious(boxes, others):
    pairs = zip(*(map(Polygon, rectangle_corners(each)) for each in (boxes, others)), strict=True)
    return np.array([(a & b).area / (a | b).area for a, b in pairs])


def test_the_mean_of_noisy_boxes_fits_better_than_the_best_scored_one():
    rng, count, votes = np.random.default_rng(0), 60, 12
    sides = rng.choice([20, 21, 60], count), np.full(count, 20)
    angles = rng.choice([-np.pi / 2, 0, 0.7, np.pi / 2], count)
    truth = np.column_stack((100 * np.arange(count), np.zeros(count), *sides, angles))
    boxes = truth.repeat(votes, 0) + rng.normal(0, [1, 1, 1, 1, 0.04], (count * votes, 5))
    turns = rng.integers(-2, 3, len(boxes))
    boxes[:, 4] += turns * np.pi / 2
    boxes[turns % 2 == 1, 2:4] = boxes[turns % 2 == 1, 3:1:-1]
    scores = rng.uniform(0.4, 0.8, len(boxes))

    leaders, means, objects = vote(boxes, scores, np.zeros(len(boxes), int), 0.4)
    assert objects.tolist() == np.arange(count).repeat(votes).tolist()
    assert scores[leaders].tolist() == scores.reshape(count, votes).max(1).tolist()
    assert ious(boxes[leaders], truth).mean() < 0.87 and ious(means, truth).mean() > 0.94
    assert (means[:, 2] >= means[:, 3]).all() and (np.abs(means[:, 4]) <= np.pi / 2).all()


def test_neighbours_other_groups_and_broken_boxes_have_no_say():
    boxes = np.array(
        [(0, 0, 40, 10, 0), (0, 9, 40, 10, 0), (2, 0, 40, 10, 0), (np.nan, 0, 4, 1, 0)]
    )
    found = vote(boxes, np.array([0.9, 0.8, 0.7, 0.95]), np.array([0, 0, 1, 0]), 0.4)
    np.testing.assert_allclose(found.boxes[:3], boxes[:3], atol=1e-12)
    assert not len(vote(boxes[:0], np.zeros(0), np.zeros(0, int), 0.4).boxes)


def test_a_box_between_two_objects_joins_the_better_however_many_boxes_there_are():
    three = np.array([(0, 0, 40, 10, 0), (24, 0, 40, 10, 0), (12, 0, 40, 10, 0)])
    for copies in (1, 400):
        boxes, groups = np.tile(three, (copies, 1)), np.arange(copies).repeat(3)
        found = vote(boxes, np.tile([0.9, 0.8, 0.1], copies), groups, 0.4)
        assert (found.objects[2::3] == found.objects[::3]).all()
