import numpy as np

from gmiou_mmrotate.dota.visualize import class_colour, draw_polygons

IMAGE = np.zeros((500, 120, 3), np.uint8)
SQUARE = np.array([[10.5, 10.5], [50.5, 10.5], [50.5, 50.5], [10.5, 50.5]])


def test_outlines_and_legend_share_their_colours():
    classes = ["plane", "unused", "large-vehicle"]
    picture = draw_polygons(IMAGE, np.stack([SQUARE, SQUARE + 60]), np.array([0, 2]), classes)
    assert tuple(picture[10, 30]) == class_colour(0) and tuple(picture[70, 90]) == class_colour(2)
    assert not picture[30, 30].any() and not IMAGE.any()
    in_legend = [(picture[500:] == class_colour(number)).all(-1).any() for number in range(3)]
    assert in_legend == [True, False, True]


def test_nothing_to_draw():
    assert not draw_polygons(IMAGE, np.zeros((0, 4, 2)), np.zeros(0, int), ["a"])[:500].any()
