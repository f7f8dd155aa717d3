import numpy as np
import pytest
import shapely
import torch
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from mmrotate.registry import TASK_UTILS
from mmrotate.structures.bbox import RotatedBoxes

from gmiou_mmrotate.check.anchors import Assignment
from gmiou_mmrotate.engine.config import load_config
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.functional.boxes import corners

SIZE = 256
x, y, length, aspect, angle = torch.rand(5, 40, generator=torch.Generator().manual_seed(0))
width = 5 * 20**length
BOXES = torch.stack((SIZE * x, SIZE * y, width, width / 4**aspect, 3 * angle - 1.5), dim=1)
POLYGONS = corners(BOXES.double()).numpy()
ATSS = "mmrotate::rotated_atss/rotated-atss-le90_r50_fpn_1x_dota.py"


def assigned(head, settings, levels_too=False):
    """By the anchors and the assigner as MMRotate builds and calls them."""
    with DefaultScope.overwrite_default_scope("mmrotate"):
        grid, assigner = map(TASK_UTILS.build, (head.anchor_generator, settings))
    levels = grid.grid_priors([(SIZE // s,) * 2 for s, _ in grid.strides], device="cpu")
    priors = InstanceData(priors=type(levels[0]).cat(levels))
    truth = InstanceData(bboxes=RotatedBoxes(BOXES), labels=torch.zeros(len(BOXES), dtype=int))
    found = assigner.assign(priors, *[list(map(len, levels))] * levels_too, truth).gt_inds
    return np.bincount(found[found > 0] - 1, minlength=len(BOXES))


@pytest.mark.parametrize(
    ("name", "head", "stage"),
    [
        ("gmiou_retinanet", "bbox_head", None),
        ("gmiou_r3det", "bbox_head_init", "init"),
        ("gmiou_oriented_rcnn", "rpn_head", "rpn"),
    ],
)
def test_an_object_is_poorly_matched_if_only_the_rescue_gives_it_anchors(name, head, stage):
    model = load_config(name).model
    settings = model.train_cfg.get(stage, model.train_cfg).assigner
    anchors, fitting = Assignment(model, SIZE).count([POLYGONS])
    plain = assigned(model[head], {**settings, "match_low_quality": False})
    assert 0 < (plain == 0).mean() < 1
    assert ((fitting == 0) == (plain == 0)).all()
    assert ((anchors == 0) == (assigned(model[head], settings) == 0)).all()


@pytest.mark.parametrize("name", [ATSS, "gmiou_retinanet_tuned_dota"])
def test_adaptive_assigners(name):
    model = load_config(name).model
    anchors, fitting = Assignment(model, SIZE).count([POLYGONS])
    assert (anchors == assigned(model.bbox_head, model.train_cfg.assigner, True)).all()
    # Only ours lets an object keep an anchor that lies outside it.
    assert (fitting == 0).any() and (anchors - fitting).max() == (name != ATSS)


@pytest.mark.parametrize(
    ("name", "strides", "offset"),
    [
        ("gmiou_rtmdet", (8, 16, 32), 0),
        ("mmrotate::rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py", (8, 16, 32, 64, 128), 0.5),
    ],
)
def test_a_head_with_no_anchors_has_the_points_that_an_object_covers(name, strides, offset):
    grids = [np.mgrid[0:SIZE:s, 0:SIZE:s].reshape(2, -1) + offset * s for s in strides]
    covered = shapely.contains_xy(shapely.polygons(POLYGONS)[:, None], *np.hstack(grids))
    assert (Assignment(load_config(name).model, SIZE).count([POLYGONS]) == covered.sum(1)).all()


def test_a_large_image_is_judged_as_its_parts_would_be():
    assignment = Assignment(load_config("gmiou_retinanet").model, SIZE)
    parts = [POLYGONS[::2], POLYGONS[1::2]]
    whole = POLYGONS + np.tile([(0, SIZE), (3 * SIZE, 0)], (20, 1))[:, None]
    together = assignment.count([whole, POLYGONS[:0]])
    assert (np.hstack([together[:, ::2], together[:, 1::2]]) == assignment.count(parts)).all()


def test_a_head_with_neither_anchors_nor_strides():
    with pytest.raises(GmiouError, match="no anchor_generator or strides"):
        Assignment(dict(bbox_head=dict(point_strides=[8])), SIZE)
