"""Random windows: the boxes lie on the pixels, whatever the scale, turn and source."""

import pickle

import cv2
import numpy as np
import pytest
import shapely
from mmengine.registry import init_default_scope

from gmiou_mmrotate import RandomWindowDataset
from gmiou_mmrotate.datasets.sizing import ObjectSizes
from gmiou_mmrotate.dota.geometry.polygons import least_rectangles
from gmiou_mmrotate.dota.labels import Labels, format_labels
from gmiou_mmrotate.functional import corners

SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def write(root, rectangles, shape=(300, 400), suffix=".png", names=None, difficulty=0):
    """A black image with white (x, y, width, height) rectangles."""
    image, rectangles = np.zeros((*shape, 3), np.uint8), np.array(rectangles)
    for x, y, width, height in rectangles:
        image[y : y + height, x : x + width] = 255
    polygons = rectangles[:, None, :2] + SQUARE * rectangles[:, None, 2:]
    names, levels = names or ["ship"] * len(polygons), np.zeros(len(polygons), int) + difficulty
    for kind in ("images", "labelTxt"):
        (root / kind).mkdir(exist_ok=True)
    cv2.imwrite(str(root / "images" / f"a{suffix}"), image)
    (root / "labelTxt" / "a.txt").write_text(format_labels(Labels(polygons * 1.0, names, levels)))
    return root


def windows(root, count=40, **options):
    init_default_scope("mmrotate")
    np.random.seed(0)
    data = RandomWindowDataset(
        root, **{"window": 96, "scale": 1, "cell": None, **options}, windows_per_epoch=count
    )
    return [data[index] for index in range(len(data))]


def shapes(window):
    return shapely.polygons(corners(window["gt_bboxes"].tensor).numpy())


@pytest.mark.parametrize(
    ("scale", "cache_gib", "suffix"),
    [(1, 1, ".png"), (0.3, 1, ".png"), (1.5, 1, ".png"), (1, 0, ".png"), (0.5, 0, ".tif")],
)
def test_a_box_lies_on_its_pixels(tmp_path, scale, cache_gib, suffix):
    write(tmp_path, [(900, 820, 30, 12)], (1700, 1800), suffix)
    options = dict(scale=scale, cache_gib=cache_gib, rotate=0.5, near_objects=1, window=128)
    for window in windows(tmp_path, 24, **options):
        (x, y, w, h, angle), mass = (
            window["gt_bboxes"].tensor[0].numpy(),
            window["img"][..., 0] / 255,
        )
        moments = cv2.moments(mass)
        assert moments["m00"] == pytest.approx(w * h, rel=0.06)
        found = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        assert np.abs(found - [x, y]).max() < 0.15
        turn = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2 - angle
        assert abs(np.sin(turn) if w > h else np.cos(turn)) < 0.05
        assert 1 / 1.351 < max(w, h) / (30 * scale) < 1.351


def test_every_visible_object_has_a_box_and_cut_ones_are_ignored(tmp_path):
    write(tmp_path, [(x, y, 30, 12) for x in range(0, 370, 45) for y in range(0, 290, 30)])
    frame, kinds = shapely.box(0, 0, 96, 96), set()
    for window in windows(tmp_path, rotate=0.5):
        shown = shapely.area(shapes(window) & frame) / shapely.area(shapes(window))
        assert (window["gt_ignore_flags"] == (shown < 0.6)).all() and shown.min() > 0
        rows, columns = np.nonzero(window["img"][..., 0] > 200)
        labelled = shapely.union_all(shapes(window)).buffer(0.5)
        assert shapely.contains_xy(labelled, columns + 0.5, rows + 0.5).all()
        kinds |= set(window["gt_ignore_flags"])
    assert kinds == {False, True}


def test_small_objects_share_a_window_and_each_object_is_seen_as_often(tmp_path):
    write(tmp_path, [(150, 150, 24, 10), (600, 150, 70, 20), (1100, 150, 140, 30)], (400, 1500))
    found = windows(tmp_path, 49, window=200, cell=64, near_objects=1, zoom=1, rotate=0.5)
    lengths = np.hstack([window["gt_bboxes"].tensor[:, 2:4].amax(1).round() for window in found])
    assert {len(window["gt_bboxes"]) for window in found} == {1, 4, 9}
    assert np.unique(lengths, return_counts=True)[1].tolist() == [36, 36, 36]
    for window in found:
        rows, columns = np.mgrid[:200, :200] + 0.5
        boxes, white = shapely.union_all(shapes(window)), window["img"][..., 0] > 200
        assert white[shapely.contains_xy(boxes.buffer(-1), columns, rows)].all()
        assert shapely.contains_xy(boxes.buffer(0.5), columns[white], rows[white]).all()


def test_an_object_larger_than_the_window_is_still_learnt(tmp_path):
    write(tmp_path, [(20, 100, 350, 60)])
    assert not any(each["gt_ignore_flags"][0] for each in windows(tmp_path, near_objects=1))


def test_rare_classes_get_more_than_their_share_and_difficult_objects_none(tmp_path):
    places = [(200 * index + 50, 50, 20, 10) for index in range(11)]
    names, difficulty = ["buoy"] + ["ship"] * 10, np.arange(11) == 10
    write(tmp_path, places, (100, 2300), names=names, difficulty=difficulty)
    found = windows(tmp_path, near_objects=1, diff_thr=0)
    assert not any(window["gt_ignore_flags"].any() for window in found)
    assert np.bincount([window["gt_bboxes_labels"][0] for window in found]).tolist() == [
        30,
        10,
    ]  # ship, buoy


def test_without_flips_and_rotation_a_window_is_upright(tmp_path):
    write(tmp_path, [(100, 100, 30, 12)])
    for window in windows(tmp_path, near_objects=1, flip=False, zoom=1):
        assert np.diff(shapely.bounds(shapes(window)[0]).reshape(2, 2), axis=0)[0] == pytest.approx(
            [30, 12], abs=1e-3
        )


def test_images_are_decoded_once_or_else_the_log_says_so(tmp_path, monkeypatch, warned):
    data = RandomWindowDataset(write(tmp_path, [(100, 100, 30, 12)]), 96, 1)
    assert len(pickle.dumps(data)) < 50_000 and not warned
    RandomWindowDataset(tmp_path, 96, 1, cache_gib=1e-4)
    assert "1 of 1 images are decoded at each use" in warned[0]
    monkeypatch.setattr(cv2, "imdecode", pytest.fail)
    assert data[0]["img"].max() == 255


def test_the_least_rectangle_is_shapelys():
    quads = np.random.default_rng(0).uniform(0, 100, (300, 4, 2))
    expected = shapely.area(shapely.oriented_envelope(shapely.multipoints(quads)))
    np.testing.assert_allclose(least_rectangles(quads)[:, 2:4].prod(1), expected)


@pytest.mark.parametrize(
    "objects",
    [
        {"person": (10, 8)},
        {"stadium": (500, 400)},
        {"person": (10, 8), "stadium": (500, 400)},
        {"pipe": (300, 6)},
        {"field": (4000, 3000)},
    ],
    ids="+".join,
)
def test_the_choices_show_the_small_objects_and_hold_the_large(objects):
    sides = np.repeat(list(objects.values()), 10, axis=0)
    labels = Labels(SQUARE * sides[:, None] * 1.0, np.repeat([*objects], 10).tolist(), sides[:, 0])
    sizes = ObjectSizes([labels], [8000], objects)
    scale = sizes.scale()
    length = sides.max() * scale
    assert sides.min() * scale >= 6 and length <= sizes.window(scale, 192, 640) <= 640
    assert length <= 10 * sizes.strides(scale, 16)[-1] <= max(2 * length, 160)
    assert sizes.upright and 256 <= sizes.input_size(scale) <= 1024
