import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmiou_mmrotate.dota.tiles import TileName, Window, parse_tile_name, tile_name, windows
from gmiou_mmrotate.errors import GmiouError


def test_the_last_window_ends_at_the_edge():
    assert windows(2304, 1792) == [Window(x, y, 1024) for y in (0, 768) for x in (0, 874, 1280)]
    assert windows(1898, 1024) == [Window(0, 0, 1024), Window(874, 0, 1024)]
    assert windows(5, 5) == [Window(0, 0, 1024)]


def test_a_rate_whose_window_stays_mostly_empty_is_left_out():
    sizes = Counter(window.size for window in windows(1100, 1100, rates=(0.5, 1, 1.5)))
    assert sizes == {1024: 4, 682: 4}
    assert windows(300, 300, rates=(0.5, 1, 1.5)) == [Window(0, 0, 682)]


@pytest.mark.parametrize(("gap", "train", "val"), [(150, 14_909, 5_103), (200, 15_749, 5_297)])
def test_tile_counts_of_dota(real_data, gap, train, val):
    counts = Counter()
    with (real_data / "dota/image_sizes.csv").open() as file:
        for row in csv.DictReader(file):
            counts[row["split"]] += len(windows(int(row["width"]), int(row["height"]), gap=gap))
    assert counts == {"train": train, "val": val}


@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.integers(32, 128),
    st.integers(0, 24),
    st.lists(st.sampled_from([0.5, 1, 1.001, 1.5]), min_size=1, max_size=3),
)
def test_windows_are_distinct_and_cover_the_scene(width, height, size, gap, rates):
    found = windows(width, height, size, gap, rates)
    covered = np.zeros((height, width), bool)
    for x, y, side in found:
        assert x + side <= max(width, side) and y + side <= max(height, side)
        covered[y : y + side, x : x + side] = True
    assert covered.all() and len(set(found)) == len(found)


@pytest.mark.parametrize(
    "options",
    [{"gap": 1024}, {"gap": -1}, {"size": 8, "gap": 0}, {"rates": [0]}, {"rates": [float("nan")]}],
)
def test_bad_options(options):
    with pytest.raises(ValueError):
        windows(100, 100, **options)


def test_too_many_windows_are_refused():
    with pytest.raises(GmiouError, match="1,000,000 tiles"):
        windows(20_000, 20_000, gap=1023)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("P1__1024__874___0", TileName("P1", 874, 0, 1, 1024)),
        ("site__a__1024__0___5", TileName("site__a", 0, 5, 1, 1024)),
        ("P1__0.5__824___0", TileName("P1", 824, 0, 0.5, None)),
        ("P1__1__824___7", TileName("P1", 824, 7, 1, None)),
        ("P1__2__0___0", TileName("P1", 0, 0, 2, None)),
        ("P0001", TileName("P0001", 0, 0, 1, None)),
        ("P1__0__0___0", TileName("P1__0__0___0", 0, 0, 1, None)),
    ],
)
def test_names_of_both_tools(name, expected):
    assert parse_tile_name(name) == expected


@given(st.text("ab_. 0é", min_size=1), *[st.integers(0, 10**5)] * 2, st.integers(16, 4096))
def test_names_round_trip(scene, x, y, size):
    assert parse_tile_name(tile_name(scene, Window(x, y, size))) == (scene, x, y, 1, size)


@given(st.text() | st.from_regex(r"a__[0-9.]+__\d+___\d+", fullmatch=True))
def test_any_name_parses(name):
    parsed = parse_tile_name(name)
    assert name.startswith(parsed.scene) and 0 < parsed.scale < float("inf")
