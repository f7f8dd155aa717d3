import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import Polygon

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.merge.views import VIEWS, detect_in_views, fuse


def boxes(*rows):
    """Each row is a class, a score, and OpenCV's centre, sides and degrees."""
    polygons = [cv2.boxPoints(((x, y), (w, h), angle)) for _, _, x, y, w, h, angle in rows]
    labels, scores = ([row[column] for row in rows] for column in (0, 1))
    return Detections(["tile"], ["a", "b"], [0] * len(rows), labels, scores, polygons)


def iou(a, b):
    a, b = Polygon(a), Polygon(b)
    return (a & b).area / (a | b).area


def test_the_views_are_the_flips_and_quarter_turns():
    image = np.arange(18).reshape(2, 3, 3)
    expected = [np.rot90(side, turns) for side in (image, np.fliplr(image)) for turns in range(4)]
    assert sorted(view.of(image).tolist() for view in VIEWS) == sorted(e.tolist() for e in expected)


@given(st.integers(0, 30), st.integers(0, 10), st.integers(2, 30), st.sampled_from([0.5, 1, 2]))
def test_every_view_finds_an_object_in_the_same_place(left, top, width, scale):
    image = np.zeros((24, 64, 3), np.uint8)
    image[top : top + 7, left : left + width] = 255

    def detect(images):
        x, y, w, h = np.divide(cv2.boundingRect(images[0][..., 0]), scale)
        return [boxes((1, 0.8, x + w / 2, y + h / 2, w, h, 0))]

    (found,), (expected,) = detect_in_views(detect, [image], [scale]), detect([image])
    assert found.class_ids.tolist() == [1] and found.scores == pytest.approx([0.8])
    assert iou(found.polygons[0], expected.polygons[0]) > 0.9999


@given(st.integers(-180, 180), st.sampled_from([20, 21, 50]), st.integers(-2, 2))
def test_the_mean_is_weighted_however_a_box_is_written(angle, length, turns):
    sides = (length + 4, 24)[:: -1 if turns % 2 else 1]
    first = boxes((0, 0.9, 100, 100, length, 20, angle))
    second = boxes((0, lower := 0.9 / 3**0.5, 104, 100, *sides, angle + 8 + 90 * turns))
    fused = fuse([first, second])
    expected = boxes((0, (0.9 + lower) / 2, 101, 100, length + 1, 21, angle + 2))
    assert fused.scores == pytest.approx(expected.scores)
    assert iou(fused.polygons[0], expected.polygons[0]) > 0.9999


def test_an_object_that_few_views_see_ranks_low_and_classes_stay_apart():
    ship, glint = (0, 0.5, 20, 20, 30, 10, 0), (0, 0.9, 80, 80, 30, 10, 0)
    other_class, duplicate = (1, 0.4, *ship[2:]), (0, 0.2, *ship[2:])
    fused = fuse([boxes(ship, glint), boxes(ship, duplicate), boxes(ship, other_class), boxes()])
    assert fused.scores == pytest.approx([1.5 / 4, 0.9 / 4, 0.4 / 4])
    assert fused.class_ids.tolist() == [0, 0, 1]
    assert not len(fuse([boxes(), boxes()]))
