import pytest
import torch
from mmdet.models.task_modules.assigners import MaxIoUAssigner
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData
from mmrotate.models import task_modules
from mmrotate.registry import TASK_UTILS
from mmrotate.structures.bbox import RotatedBoxes

from gmiou_mmrotate.models.assigners import RotatedAdaptiveAssigner, RotatedMaxIoUAssigner
from tests.boxes import random_boxes, retina_anchors


def instances(boxes):
    labels = torch.arange(len(boxes), device=boxes.device) % 5
    return InstanceData(bboxes=RotatedBoxes(boxes), labels=labels)


def assert_same(ours, theirs):
    assert ours.num_gts == theirs.num_gts
    assert torch.equal(ours.gt_inds, theirs.gt_inds)
    assert torch.equal(ours.labels, theirs.labels)
    assert (ours.gt_inds > 0).any()


@pytest.mark.parametrize(
    "calculator", ["RBboxOverlaps2D", "FakeRBboxOverlaps2D", "RBbox2HBboxOverlaps2D"]
)
def test_swapping_the_type_in_a_stock_config_changes_only_what_regions_hide(calculator, device):
    # Anchors of random sizes leave no ties for rounding to break.
    anchors = RotatedBoxes(random_boxes(3000, 256, seed=1).to(device))
    objects, regions = (instances(random_boxes(n, 256, seed=n).to(device)) for n in (20, 2))
    if calculator == "RBbox2HBboxOverlaps2D":
        anchors, regions = anchors.convert_to(HorizontalBoxes), None
    settings = dict(pos_iou_thr=0.5, neg_iou_thr=0.4, min_pos_iou=0, ignore_iof_thr=0.5)
    ours = TASK_UTILS.build(
        dict(type="RotatedMaxIoUAssigner", iou_calculator=dict(type=calculator), **settings)
    )
    stock = MaxIoUAssigner(iou_calculator=dict(type=getattr(task_modules, calculator)), **settings)
    arguments = InstanceData(priors=anchors), objects, regions
    result, expected = ours.assign(*arguments), stock.assign(*arguments[:2])
    hidden = (stock.assign(*arguments).max_overlaps < 0) & (expected.gt_inds <= 0)
    expected.gt_inds[hidden], expected.max_overlaps[hidden] = -1, -1
    assert_same(result, expected)
    torch.testing.assert_close(result.max_overlaps, expected.max_overlaps, atol=1e-5, rtol=0)


def test_adaptive_adds_to_mmrotates_atss_only_each_objects_best_anchor(device):
    anchors, sizes = retina_anchors(256)
    priors = InstanceData(priors=RotatedBoxes(anchors.to(device)))
    stock = task_modules.RotatedATSSAssigner(
        9, iou_calculator=dict(type=task_modules.RBboxOverlaps2D)
    )
    added = []
    needle = torch.tensor([[100, 100, 150, 2, 0.1]])
    for box in torch.cat([random_boxes(6, 256), needle]).to(device):
        objects = instances(box[None])
        ours = RotatedAdaptiveAssigner().assign(priors, sizes, objects).gt_inds
        extra = ours - stock.assign(priors, sizes, objects).gt_inds
        assert extra.min() == 0
        assert ours.any()
        added.append(int(extra.sum()))
    assert set(added) == {0, 1}


@pytest.mark.parametrize("assigner", [RotatedMaxIoUAssigner(), RotatedAdaptiveAssigner()])
def test_one_image_and_the_batch_agree(assigner, device):
    anchors, sizes = retina_anchors(128)
    anchors, boxes = anchors.to(device), random_boxes(9, 128).to(device)
    ignored, offsets = torch.arange(9, device=device) > 6, torch.tensor([0, 4, 9], device=device)
    matches = assigner.assign_batch(anchors, sizes, boxes, offsets.int(), ignored)[1]
    image = assigner.assign(
        InstanceData(priors=anchors), instances(boxes[4:7]), instances(boxes[7:])
    )
    assert torch.equal(image.gt_inds, torch.where(matches >= 0, matches - 4, matches).long() + 1)
    assert set(image.gt_inds.tolist()) == {-1, 0, 1, 2, 3}

    empty = assigner.assign(InstanceData(priors=anchors), instances(boxes[:0]))
    assert (empty.num_gts, set(empty.gt_inds.tolist()), set(empty.labels.tolist())) == (
        0,
        {0},
        {-1},
    )


@pytest.mark.parametrize(
    "settings",
    [
        dict(overlap="upright"),
        dict(neg_iou_thr=(0.1, 0.4)),
        dict(pos_iou_thr=50),
        dict(iou_calculator=dict(type="QBbox2HBboxOverlaps2D")),
        dict(overlap="horizontal", iou_calculator=dict(type="RBboxOverlaps2D")),
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        RotatedMaxIoUAssigner(**settings)
