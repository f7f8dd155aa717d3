"""Objects longer than the tiles' overlap, which no tile holds whole."""

import tracemalloc

import numpy as np
import pytest
import shapely

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geometry import matching
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.tiles import tile_name, windows
from tests.dota.examples import box, detect

FIRST, SECOND = "S__1024__0___0", "S__1024__824___0"


def rectangle(centre, length, width, angle=0):
    """The centre is x + iy."""
    unit = np.array(box(-0.5, -0.5, 0.5, 0.5))
    points = centre + (unit @ [length, 1j * width]) * np.exp(1j * angle)
    return np.stack([points.real, points.imag], axis=1)


def ious(truth, found):
    truth, found = shapely.polygons(truth)[:, None], shapely.polygons(found)
    # Without the grid, GEOS can find no overlap between polygons that are all but equal.
    common = shapely.area(shapely.intersection(truth, found, grid_size=1e-4))
    return common / (shapely.area(truth) + shapely.area(found) - common)


def least_rectangle(shape, part, frame):
    corners = shapely.get_coordinates(shapely.oriented_envelope(part))[:4] @ [1, 1j]
    short, long = sorted(np.diff(corners[:3]), key=abs)
    return corners.mean(), abs(long), abs(short), np.angle(long)


def as_long_as_the_part(shape, part, frame):
    centre, _, width, angle = shape
    along = ((shapely.get_coordinates(part) @ [1, 1j] - centre) * np.exp(-1j * angle)).real
    middle = (along.min() + along.max()) / 2
    return centre + middle * np.exp(1j * angle), np.ptp(along), width, angle


def cut_where_the_axis_leaves(shape, part, frame):
    centre, length, _, angle = shape
    axis = shapely.LineString(rectangle(centre, length, 0, angle)[:2]) & frame
    return as_long_as_the_part(shape, axis, frame) if axis.length > 2 else None


def shaken(rng, shape, noise):
    centre, length, width, angle = shape
    along, across, longer, wider, turn = rng.normal(0, noise, 5)
    centre += (along * length / 2 + 1j * across * width) * np.exp(1j * angle)
    return centre, length * (1 + longer), width * (1 + wider), angle + 2 * turn * width / length


def alone(centre, length, width, angle):
    return [(centre, length, width, angle)]


def end_to_end(centre, length, width, angle):
    step = (length / 4 + 1) * np.exp(1j * angle)
    return [(centre + side * step, length / 2, width / 2, angle) for side in (-1, 1)]


def side_by_side(centre, length, width, angle):
    step = 1j * (width / 2 + 2) * np.exp(1j * angle)
    return [(centre + side * step, length, width / 2, angle) for side in (-1, 0, 1)]


def merge_pieces(cut, layout=alone, aspects=(3, 40), noise=0, least_part=30, scenes=100, **tiling):
    """For each scene, the IoUs of its objects (rows) with the boxes merged from their pieces."""
    rng, grid = np.random.default_rng(0), windows(4400, 4400, **tiling)
    frames = np.array([shapely.box(x, y, x + size, y + size) for x, y, size in grid])
    truth, rows = [], []
    for scene in range(scenes):
        length = rng.uniform(100, 3000)
        width = length / np.exp(rng.uniform(*np.log(aspects)))
        angle = rng.uniform(0, np.pi) if scene % 10 else scene % 20 / 20 * np.pi
        shapes = layout(complex(*rng.uniform(1800, 2600, 2)), length, width, angle)
        truth.append([rectangle(*shape) for shape in shapes])
        for shape, outline in zip(shapes, truth[-1], strict=True):
            parts = shapely.Polygon(outline) & frames
            for i in np.flatnonzero(shapely.area(parts) > least_part):
                if piece := cut(shape, parts[i], frames[i]):
                    corners = rectangle(*shaken(rng, piece, noise)) - grid[i][:2]
                    rows.append((tile_name(str(scene), grid[i]), rng.uniform(0.3, 1), corners))
    found = merge_tiles(detect(*rows))
    return [
        ious(truth[int(s)], found.polygons[found.image_ids == i])
        for i, s in enumerate(found.images)
    ]


def share_right(scenes, least_iou):
    """Of scenes in which every object has one box, and there is no other."""
    return np.mean([len(m) == len(m.T) and m.max(1).min() > least_iou for m in scenes])


def test_two_pieces_become_one_box():
    pieces = detect(
        (FIRST, 0.9, rectangle(649 + 500j, 750, 30)), (SECOND, 0.8, rectangle(375 + 500j, 750, 30))
    )
    found = merge_tiles(pieces)
    assert found.scores.tolist() == [0.9]
    assert ious([rectangle(924 + 500j, 1300, 30)], found.polygons) > 0.9999
    assert merge_tiles(pieces, plain_nms=True).polygons.tolist() == pieces.polygons[:1].tolist()


@pytest.mark.parametrize("layout", [alone, end_to_end, side_by_side])
@pytest.mark.parametrize("cut", [least_rectangle, as_long_as_the_part, cut_where_the_axis_leaves])
def test_perfect_pieces_come_out_once_and_whole(cut, layout):
    assert share_right(merge_pieces(cut, layout), 0.85) >= 0.99


@pytest.mark.parametrize(
    "options",
    [
        {"aspects": (1, 3)},
        {"rates": (0.5, 1, 1.5)},
        {"size": (512, 1024), "gap": (100, 200)},
        {"gap": 0},
        {"gap": 500},
        {"size": 256, "gap": 32},
    ],
    ids=str,
)
def test_wide_objects_and_other_tilings(options):
    assert share_right(merge_pieces(least_rectangle, scenes=30, **options), 0.85) > 0.95


@pytest.mark.parametrize("layout", [alone, end_to_end, side_by_side])
def test_noisy_pieces_are_joined_too(layout):
    scenes = merge_pieces(least_rectangle, layout, (8, 40), noise=0.05, least_part=300, scenes=60)
    assert np.mean([matrix.max(1).min() > 0.7 for matrix in scenes]) > 0.95
    assert share_right(scenes, 0.7) > 0.85


@pytest.mark.parametrize("past_the_edge", [-40, -10, 20, 200])
def test_pieces_may_fall_short_of_the_edge_or_overshoot_it(past_the_edge):
    left, right = box(274, 485, 1024 + past_the_edge, 515), box(-past_the_edge, 487, 750, 517)
    found = merge_tiles(detect((FIRST, 0.9, left), (SECOND, 0.5, right)))
    assert len(found) == 1 and ious([box(274, 486, 1574, 516)], found.polygons) > 0.9


@pytest.mark.parametrize(
    ("score", "other"),
    [
        (0.8, box(102, 485, 750, 515)),
        (0.8, box(0, 512, 750, 542)),
        (0.8, rectangle(180 + 580j, 500, 30, np.pi / 4)),
        (0.05, box(0, 485, 750, 515)),
    ],
    ids=["end to end", "beside", "across", "doubtful"],
)
def test_what_does_not_continue_a_piece_leaves_it_as_it_is(score, other):
    piece = box(274, 485, 924 if other[0][0] == 102 else 1024, 515)
    found = merge_tiles(detect((FIRST, 0.9, piece), (SECOND, score, other)))
    np.testing.assert_array_equal(found.polygons[0], piece)


@pytest.mark.parametrize("right", [1574, 1100], ids=["joined", "whole in one tile"])
def test_a_pile_on_a_seam_takes_no_quadratic_memory(right, monkeypatch):
    monkeypatch.setattr(matching, "_QUERIES_AT_ONCE", 64)
    count, rng = 20_000, np.random.default_rng(0)
    left, tiles = 274 if right > 1100 else 900, np.arange(count) % 2
    pieces = np.array([box(left, 485, 1024, 515), box(max(left - 824, 0), 485, right - 824, 515)])
    polygons = pieces[tiles] + rng.uniform(-1, 1, (count, 1, 2))
    pile = Detections([FIRST, SECOND], ["ship"], tiles, 0 * tiles, rng.random(count), polygons)
    tracemalloc.start()
    found = merge_tiles(pile)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 1 and ious([box(left, 485, right, 515)], found.polygons) > 0.9
    assert peak < 2000 * count


def test_the_order_of_the_tiles_changes_nothing():
    rng, grid, count = np.random.default_rng(0), windows(220, 220, size=96, gap=40), 800
    shapes = rng.uniform((0, 0, 20, 8, 0), (96, 96, 90, 40, np.pi), (count, 5))
    polygons = [rectangle(x + 1j * y, *rest) for x, y, *rest in shapes]
    tiles, classes = rng.integers(len(grid), size=count), rng.integers(4, size=count)
    names = [tile_name("S", window) for window in grid]
    found = Detections(names, list("abcd"), tiles, classes, rng.random(count), polygons)
    first, *others = (merge_tiles(found.select(rng.permutation(count))) for _ in range(4))
    for other in others:
        np.testing.assert_allclose(
            other.polygons[other.scores.argsort()], first.polygons[first.scores.argsort()]
        )
