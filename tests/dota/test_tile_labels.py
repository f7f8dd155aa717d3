import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.dota.split.tile_labels import label_tiles
from gmiou_mmrotate.dota.tiles import windows


def labels_of(*rows, difficulty=0):
    names = [str(number) for number in range(len(rows))]
    return Labels(np.reshape(rows, (-1, 4, 2)).astype(float), names, np.full(len(rows), difficulty))


def difficulties(result):
    return [tile.difficulty.tolist() for tile in result.tiles]


def test_an_object_that_fits_no_tile_is_kept_in_the_best_one():
    harbor = [600, 100, 1250, 100, 1250, 200, 600, 200]
    result = label_tiles(labels_of(harbor), windows(2048, 1024, gap=200))
    # The windows at 0 and 824 hold 424 and 426 px of its length.
    assert difficulties(result) == [[], [2], []]
    assert result.tiles[1].polygons[0, 0].tolist() == [-224, 100]
    assert (result.oversized, result.outside) == (1, 0)


def test_a_whole_object_keeps_its_difficulty():
    plane = [200.3, 100.7, 261.9, 120.1, 250.2, 150.3, 190.1, 131.9]
    for level in (0, 1):
        result = label_tiles(labels_of(plane, difficulty=level), windows(1024, 1024))
        assert difficulties(result) == [[level]]


def test_the_edge_of_the_scene_truncates_nothing():
    overhanging, outside = [-60, 0, 40, 0, 40, 9, -60, 9], [-60, 0, 0, 0, 0, 9, -60, 9]
    result = label_tiles(labels_of(overhanging, outside), windows(1024, 1024))
    assert difficulties(result) == [[0]]
    assert (result.oversized, result.outside) == (0, 1)


def test_no_objects():
    assert difficulties(label_tiles(labels_of(), windows(2000, 100))) == [[], [], []]


@given(st.integers(0, 2**32))
def test_shares_agree_with_shapely(seed):
    random = np.random.default_rng(seed)
    angles = np.arange(4) * np.pi / 2 + random.uniform(0, 1.5, (20, 4))
    spokes = np.stack([np.cos(angles), np.sin(angles)], -1) * random.uniform(3, 60, (20, 4, 1))
    polygons = random.uniform(0, 300, (20, 1, 2)) + spokes
    cuts = windows(300, 300, 100, 20)
    result = label_tiles(labels_of(*polygons), cuts)

    visible = shapely.polygons(polygons) & shapely.box(0, 0, 300, 300)
    frames = np.array([shapely.box(x, y, x + size, y + size) for x, y, size in cuts])
    shares = shapely.area(visible[:, None] & frames) / shapely.area(visible)[:, None]
    found = np.full(shares.shape, -1)
    for column, (window, tile) in enumerate(zip(cuts, result.tiles, strict=True)):
        rows = list(map(int, tile.names))
        found[rows, column] = tile.difficulty
        np.testing.assert_allclose(tile.polygons + window[:2], polygons[rows], atol=1e-9)
    fits = shares.max(1) >= 0.7
    expected = np.select([shares > 1 - 1e-9, shares >= 0.7], [0, 2], -1)
    assert (found == expected)[fits].all()
    assert ((found == 2).sum(1) == 1)[~fits].all() and result.oversized == (~fits).sum()
    np.testing.assert_allclose(shares[~fits][found[~fits] == 2], shares.max(1)[~fits])
