import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from gmiou_mmrotate.dota.detections import Detections, read_detections
from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.scoring import compare, score
from gmiou_mmrotate.dota.tiles import tile_name, windows
from tests.dota.examples import box, detect, rows_of

BOX = box(30, 10, 50, 20)
LEFT, RIGHT, BELOW, DIAGONAL = (0, 0), (800, 0), (0, 800), (800, 800)


def merged(*rows, iou=0.1):
    """Merge rows of (tile's corner, score, bounds in the scene) on tiles of 1000 px."""
    tiles = [
        (f"s__1000__{x}___{y}", score, np.subtract(box(*bounds), (x, y)), *name)
        for (x, y), score, bounds, *name in rows
    ]
    result = rows_of(merge_tiles(detect(*tiles), iou))
    return [(score, (*polygon[0], *polygon[2])) for _, score, polygon in result]


@pytest.mark.parametrize(
    ("name", "scene", "left"),
    [
        ("P1__1024__824___0", "P1", 854),
        ("P1__0.5__824___0", "P1", 1708),
        ("P1__1__824___0", "P1", 854),
        ("my site__a__1024__0___0", "my site__a", 30),
        ("P1__1024__824___0.PNG", "P1", 854),
        ("P0001", "P0001", 30),
        ("cam__2024__05___1", "cam__2024__05___1", 30),
    ],
)
def test_tile_names_place_detections(name, scene, left):
    [(image, _, polygon)] = rows_of(merge_tiles(detect((name, 0.9, BOX))))
    assert (image, polygon[0][0]) == (scene, left)


def test_a_known_scene_is_left_alone_beside_tiles():
    scene = "cam__2024__10___1"
    found = detect((scene, 0.9, BOX), ("P1__1024__5___0", 0.8, BOX))
    assert rows_of(merge_tiles(found, scenes={scene})) == [
        (scene, 0.9, BOX),
        ("P1", 0.8, box(35, 10, 55, 20)),
    ]


def test_other_scenes_and_classes_are_not_suppressed():
    a, b = "site__a__1024__0___0", "site__b__1024__0___0"
    result = merge_tiles(
        detect((a, 0.9, BOX), (b, 0.8, BOX), (a, 0.7, BOX, "plane"), (a, 0.6, BOX))
    )
    assert result.images == ["site__a", "site__b"]
    assert result.scores.tolist() == [0.9, 0.8, 0.7]


def test_of_equal_scores_the_first_is_kept():
    result = merge_tiles(detect(("a", 0.5, box(31, 10, 50, 20)), ("a", 0.5, BOX)))
    assert rows_of(result) == [("a", 0.5, box(31, 10, 50, 20))]


def test_nms_is_on_the_polygons_and_not_on_rectangles_around_them():
    upper, lower = [(0, 0), (90, 0), (40, 40), (0, 90)], [(90, 90), (0, 90), (50, 50), (90, 0)]
    assert len(merge_tiles(detect(("a", 0.9, upper), ("a", 0.8, lower)))) == 2


def test_tiles_without_detections_keep_their_scene():
    result = merge_tiles(replace(Detections.empty(["ship"]), images=["s__1024__0___0"]))
    assert (result.images, result.classes, len(result)) == (["s"], ["ship"], 0)
    assert len(merge_tiles(Detections.empty())) == 0


def test_a_bad_threshold_is_refused():
    with pytest.raises(ValueError, match="iou_threshold"):
        merge_tiles(Detections.empty(), 10)


@pytest.mark.parametrize("left", [820, 900, 995])
@pytest.mark.parametrize("right", [997, 1000, 1010])
@pytest.mark.parametrize("scores", [(0.9, 0.5), (0.5, 0.9)])
def test_a_piece_gives_way_to_the_whole(left, right, scores):
    piece, whole = (left, 100, right, 130), (left, 100, 1150, 130)
    assert merged((LEFT, scores[0], piece), (RIGHT, scores[1], whole)) == [(0.9, whole)]


def test_an_object_where_four_tiles_meet():
    whole = (950, 950, 1100, 1100)
    assert merged(
        (LEFT, 0.9, (950, 950, 1000, 1000)),
        (RIGHT, 0.8, (950, 950, 1100, 1000)),
        (BELOW, 0.7, (950, 950, 1000, 1100)),
        (DIAGONAL, 0.6, whole),
    ) == [(0.9, whole)]


def test_a_cut_object_on_the_scenes_border():
    whole = (900, -3, 1100, 30)
    assert merged((LEFT, 0.9, (900, -8, 1000, 30)), (RIGHT, 0.6, whole)) == [(0.9, whole)]


def test_the_scenes_border_cuts_nothing():
    true, overhanging = (850, 960, 900, 1000), (850, 960, 900, 1040)
    assert merged((LEFT, 0.9, true), (RIGHT, 0.6, overhanging)) == [(0.9, true)]


def test_a_piece_with_no_whole_is_kept():
    piece = (900, 100, 1000, 130)
    assert merged((LEFT, 0.9, piece)) == [(0.9, piece)]
    assert len(merged((LEFT, 0.9, piece), (RIGHT, 0.8, (900, 100, 1100, 130), "plane"))) == 2


def test_a_doubtful_whole_does_not_displace_a_confident_box():
    true = (900, 100, 1000, 130)
    assert merged((LEFT, 0.9, true), (RIGHT, 0.1, (900, 100, 1100, 130))) == [(0.9, true)]


def test_a_box_that_the_next_tile_confirms_is_no_piece():
    true, long = (900, 100, 999, 130), (900, 100, 1100, 130)
    assert merged((LEFT, 0.9, true), (RIGHT, 0.8, true), (RIGHT, 0.5, long)) == [(0.9, true)]


def test_a_box_away_from_the_edge_is_no_piece():
    true = (850, 100, 960, 130)
    assert merged((LEFT, 0.9, true), (RIGHT, 0.8, (850, 100, 1050, 130))) == [(0.9, true)]


@pytest.mark.parametrize("small", [(950, 195, 1000, 220), (980, 110, 1000, 125)])
def test_an_object_beside_or_inside_a_larger_one_is_no_piece_of_it(small):
    large = (850, 100, 1200, 200)
    assert merged((LEFT, 0.9, small), (RIGHT, 0.8, large)) == [(0.9, small), (0.8, large)]


def test_a_completed_object_and_its_neighbour_both_stay():
    whole, neighbour = (900, 100, 1100, 130), (1040, 100, 1200, 130)
    assert merged(
        (LEFT, 0.9, (900, 100, 1000, 130)), (RIGHT, 0.6, whole), (RIGHT, 0.8, neighbour)
    ) == [(0.9, whole), (0.8, neighbour)]


def test_names_without_a_size_get_plain_nms():
    piece, whole = box(900, 0, 1000, 30), box(100, 0, 300, 30)
    result = merge_tiles(detect(("s__1__0___0", 0.9, piece), ("s__1__800___0", 0.8, whole)))
    assert rows_of(result) == [("s", 0.9, piece)]


@given(st.integers(0, 10_000), st.sampled_from([(1.0,), (0.5, 1.0)]))
@example(31, (1.0,))  # The most confident witness is itself a smaller piece.
def test_every_object_comes_out_once_and_whole(seed, rates):
    rng = np.random.default_rng(seed)
    centres = np.mgrid[50:560:90, 50:560:90].reshape(2, -1, 1).T @ [1, 1j] + rng.uniform(0, 40)
    sizes = rng.uniform((35, 10), (70, 30), (36, 1, 2))
    corners = (np.array(box(-0.5, -0.5, 0.5, 0.5)) * sizes) @ [1, 1j]
    corners = corners * np.exp(1j * rng.uniform(0, np.pi, (36, 1))) + centres.T
    objects = shapely.polygons(np.stack([corners.real, corners.imag], axis=2))
    rows = []
    for window in windows(600, 600, size=250, gap=90, rates=rates):
        x, y, size = window
        parts = shapely.intersection(objects, shapely.box(x, y, x + size, y + size))
        for part in parts[shapely.area(parts) > 4]:
            fitted = shapely.get_coordinates(shapely.oriented_envelope(part))[:4]
            rows.append((tile_name("s", window), rng.uniform(0.4, 1), fitted - (x, y)))
    found = shapely.polygons(merge_tiles(detect(*rows)).polygons)
    assert len(found) == len(objects)
    # Where a tile cuts off just a corner, the rectangle around the rest is as good as whole.
    # The buffer is for GEOS, which can find no overlap between polygons that are all but equal.
    covered = shapely.area(shapely.intersection(objects[:, None], shapely.buffer(found, 1e-3))).max(
        1
    )
    assert (covered > 0.95 * shapely.area(objects)).all()


def with_sizes(tiles):
    return replace(tiles, images=[name.replace("__1.0__", "__800__") for name in tiles.images])


@pytest.mark.parametrize("iou", ["0.1", "0.3"])
def test_real_tiles_merge_as_the_devkit_does(real_data, iou):
    dota = real_data / "dota"
    expected = json.loads((dota / "expected_scores.json").read_text())["devkit_tiles merged"][iou]
    tiles = read_detections(dota / "detections" / "devkit_tiles")
    scenes = merge_tiles(tiles, float(iou))
    kept = dict(zip(scenes.classes, np.bincount(scenes.class_ids), strict=True))
    assert kept == expected["kept"]
    labels = read_label_folder(dota / "labelTxt")
    for result in (
        score(scenes, labels),
        score(tiles, labels, merge_iou=float(iou)),
        score(with_sizes(tiles), labels, merge_iou=float(iou), plain_nms=True),
    ):
        assert result.to_json()["AP50"] == pytest.approx(expected["voc07@0.5"], abs=1e-6)


def test_on_real_tiles_the_window_size_gains_and_loses_no_object(real_data):
    labels = read_label_folder(real_data / "dota" / "labelTxt")
    tiles = read_detections(real_data / "dota" / "detections" / "devkit_tiles")
    plain, resolved = compare(tiles, labels), compare(with_sizes(tiles), labels)
    assert set(resolved.matches) > set(plain.matches)
    for key in "AP50", "AP50:95":
        assert resolved.scores().to_json()[key] > plain.scores().to_json()[key] + 0.05
