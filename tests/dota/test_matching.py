import tracemalloc

import numpy as np
import pytest
import shapely

from gmiou_mmrotate.dota.geometry import matching
from tests.dota.examples import random_quads


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(matching, "_QUERIES_AT_ONCE", 37)


def iou_matrix(a, a_groups, b, b_groups):
    a, b = shapely.polygons(a)[:, None], shapely.polygons(b)
    common = shapely.area(shapely.intersection(a, b))
    return common / (shapely.area(a) + shapely.area(b) - common) * (a_groups[:, None] == b_groups)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 1])
def test_nms_equals_the_plain_loop(small_batches, threshold):
    rng = np.random.default_rng(1)
    quads, groups = random_quads(rng, 250, 120) - 60, rng.integers(0, 5, 250)
    ranking = rng.permutation(250)[:230]
    ious = iou_matrix(quads, groups, quads, groups)
    expected = []
    for row in ranking:
        if not (ious[row, expected] > threshold).any():
            expected.append(row)
    kept = matching.polygon_nms(matching.Shapes(quads, groups), ranking, threshold)
    assert kept.tolist() == expected


def test_match_finds_the_best_overlap_in_the_group(small_batches):
    rng = np.random.default_rng(2)
    found = random_quads(rng, 200, 100), rng.integers(0, 3, 200)
    objects = random_quads(rng, 100, 100), rng.integers(0, 3, 100)
    ious = iou_matrix(*found, *objects)
    matches, best = matching.match(*found, *objects, 0.2)
    np.testing.assert_array_equal(matches, np.where(ious.max(1) > 0.2, ious.argmax(1), -1))
    np.testing.assert_allclose(best, ious.max(1) * (ious.max(1) > 0.2))


def test_a_pile_of_detections_takes_no_quadratic_memory(small_batches):
    pile = np.repeat(random_quads(np.random.default_rng(0), 1, 1), 20_000, axis=0)
    shapes = matching.Shapes(pile, np.zeros(len(pile), dtype=int))
    tracemalloc.start()
    kept = matching.polygon_nms(shapes, np.arange(len(pile)), 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept.tolist() == [0]
    assert peak < 1000 * len(pile)
