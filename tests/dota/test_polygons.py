from itertools import permutations

import numpy as np
import pytest
import shapely

from gmiou_mmrotate.dota.geometry import polygons
from tests.dota.examples import box, random_quads


def shapely_intersections(a, b):
    return shapely.area(shapely.intersection(shapely.polygons(a), shapely.polygons(b)))


@pytest.mark.parametrize("origin", [0, 30_000])
def test_intersections_equal_shapelys(origin):
    rng = np.random.default_rng(0)
    a, b = random_quads(rng, 3000, 30) + origin, random_quads(rng, 3000, 30) + origin
    np.testing.assert_allclose(polygons.intersections(a, b), shapely_intersections(a, b), atol=1e-7)
    np.testing.assert_allclose(polygons.areas(a), shapely.area(shapely.polygons(a)))


@pytest.mark.parametrize("angle", [0, 1e-15, 1e-9, 0.6, np.pi / 2])
def test_shared_sides_and_corners(angle):
    # On a small lattice, most pairs share a corner or lie along one line.
    quads = np.random.default_rng(0).integers(0, 4, (6000, 4, 2)).astype(float)
    quads = quads[shapely.is_valid(shapely.polygons(quads))]
    a, b = np.concatenate([quads, quads]), np.concatenate([quads, quads[::-1]])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    common = polygons.intersections(a @ turn, b @ turn)
    np.testing.assert_allclose(common, shapely_intersections(a, b), atol=1e-9)


def test_clip_equals_shapelys():
    rng = np.random.default_rng(0)
    quads, others = random_quads(rng, 500, 40), random_quads(rng, 500, 40)
    clipped = polygons.clip(quads, np.tile([10.0, 5, 30, 25], (500, 1)))
    expected = shapely.intersection(shapely.polygons(quads), shapely.box(10, 5, 30, 25))
    np.testing.assert_allclose(polygons.areas(clipped), shapely.area(expected), atol=1e-9)
    common = shapely.area(shapely.intersection(expected, shapely.polygons(others)))
    np.testing.assert_allclose(polygons.intersections(clipped, others), common, atol=1e-9)


def test_untangle_gives_the_rectangle_from_any_order():
    quads = np.array(list(permutations(box(10, 10, 50, 30))), dtype=float)
    assert (polygons.areas(polygons.untangle(quads)) == 800).all()


def test_untangle_leaves_simple_quadrilaterals_alone():
    quads = random_quads(np.random.default_rng(0), 500, 40)
    np.testing.assert_array_equal(polygons.untangle(quads), quads)
