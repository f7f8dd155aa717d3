import math
from pathlib import Path

import mmcv.ops
import mmrotate
import pytest
import shapely
import torch
import torchvision
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.hub import get_config
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from mmrotate.models.utils import ORConv2d
from mmrotate.registry import MODELS
from mmrotate.structures.bbox import RotatedBoxes
from mmrotate.utils import register_all_modules
from torchvision.ops import sigmoid_focal_loss

from gmiou_mmrotate import GmiouError, GMIoURunner
from gmiou_mmrotate.functional.boxes import corners
from gmiou_mmrotate.ops.mmcv_ext import entries
from tests.boxes import random_boxes
from tools.benchmarks.mmcv_ops import is_compiled

pytestmark = pytest.mark.skipif(is_compiled(), reason="mmcv has its own compiled ops")


def test_rotated_iou(device):
    a = torch.tensor([[4.0, 5, 8, 10, 0], [0, 0, 5, 10, math.pi / 6]], device=device)
    b = torch.tensor([[3.0, 4, 6, 8, 0], [0, 0, 10, 5, math.pi / 3]], device=device)
    iou = mmcv.ops.box_iou_rotated
    assert iou(a, b, aligned=True).tolist() == pytest.approx([0.6, 0.405827], abs=1e-6)
    assert iou(b[:1], a[:1], mode="iof").tolist() == [[1]]
    assert iou(a, b[:1]).shape == (2, 1)
    assert iou(a, b[:0]).shape == (2, 0)


def test_two_negative_sides_make_a_box_as_in_mmcv(device):
    boxes = torch.tensor([[0.0, 0, w, h, 0] for w, h in [(4, 2), (-4, -2), (-4, 2), (4, -2)]])
    boxes = boxes.to(device)
    assert mmcv.ops.box_iou_rotated(boxes[:1], boxes).tolist() == [[1, 1, 0, 0]]


def test_rotated_nms_heeds_labels(device):
    boxes = torch.tensor([[9.0, 9, 20, 10, 0.3]] * 3, device=device)
    scores = torch.tensor([0.7, 0.8, 0.9], device=device)
    labels = torch.tensor([0, 1, 0], device=device)
    assert mmcv.ops.nms_rotated(boxes, scores, 0.5)[1].tolist() == [2]
    assert mmcv.ops.nms_rotated(boxes, scores, 0.5, labels)[1].tolist() == [2, 1]


@pytest.mark.parametrize(("offset", "kept"), [(0, [1, 0]), (1, [1])])
def test_upright_nms(offset, kept, device):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]], device=device)  # IoU 1/3, or 1/2
    scores = torch.tensor([0.8, 0.9], device=device)
    assert mmcv.ops.nms(boxes, scores, 0.4, offset)[1].tolist() == kept


@pytest.mark.parametrize("weight", [None, (0.5, 2.0, 3.0)])
def test_focal_loss_and_its_gradient_equal_torchvisions(weight, device):
    logits = torch.linspace(-40, 40, 36).flip(0).view(3, 12).T.contiguous().to(device)
    logits.requires_grad_()
    target = torch.arange(12, device=device) % 4
    expected = sigmoid_focal_loss(logits, torch.eye(4, 3, device=device)[target], 0.3, 1.5)
    if weight:
        expected = expected * torch.tensor([*weight, 1], device=device)[target, None]
        weight = torch.tensor(weight, device=device)
    loss = mmcv.ops.sigmoid_focal_loss(logits, target, 1.5, 0.3, weight, "none")
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (loss, expected)))


def test_the_differentiable_iou_is_shapelys_in_value_and_slope(device):
    def exact(a, b):
        a, b = (shapely.polygons(corners(boxes).numpy()) for boxes in (a, b))
        return torch.tensor(
            shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
        )

    a, b = (random_boxes(300, 80, seed).double() for seed in (1, 2))
    pred = a.to(device).clone().requires_grad_()
    iou = mmcv.ops.diff_iou_rotated_2d(pred[None], b[None].to(device))[0]
    iou.sum().backward()
    assert 100 < iou.count_nonzero() < 300
    torch.testing.assert_close(iou.cpu(), exact(a, b))
    slopes = [(exact(a + step, b) - exact(a - step, b)) / 2e-6 for step in 1e-6 * torch.eye(5)]
    torch.testing.assert_close(pred.grad.cpu(), torch.stack(slopes, 1), atol=1e-5, rtol=1e-4)


def test_the_differentiable_iou_of_boxes_that_coincide_or_share_edges(device):
    others = [[4, 2, 0], [2, 4, math.pi / 2], [4, 2, math.pi], [2, 2, 0], [4, 2, 1e-7]]
    pred = torch.tensor([[[5.0, 5, *rest] for rest in others]], device=device, requires_grad=True)
    iou = mmcv.ops.diff_iou_rotated_2d(pred, pred.detach()[:, [0] * 5])
    iou.sum().backward()
    assert iou[0].tolist() == pytest.approx([1, 1, 1, 0.5, 1], abs=1e-5)
    assert pred.grad.isfinite().all()


def test_vertices_are_sorted_as_a_plain_loop_sorts_them(device):
    torch.manual_seed(0)
    vertices, mask = torch.randn(1, 50, 24, 2), torch.rand(1, 50, 24) < 0.2
    mask[..., 0] = True
    arguments = (each.to(device) for each in (vertices, mask, mask.sum(-1)))
    found = entries.diff_iou_rotated_sort_vertices_forward(*arguments)[0].tolist()
    for row, points, valid in zip(found, vertices[0].tolist(), mask[0], strict=True):
        ring = sorted((math.atan2(y, x), i) for i, (x, y) in enumerate(points) if valid[i])
        assert row == [i for _, i in ring + ring[:1] * (25 - len(ring))]


def assert_same_with_slopes(found, expected, leaves):
    slopes = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, leaves, slopes) for x in (found, expected)))


def leaf(device, *shape):
    torch.manual_seed(sum(shape))
    return torch.randn(*shape, dtype=torch.float64, device=device, requires_grad=True)


# tests/upstream holds these ops to mmcv's own kernels. Here they meet this torch, and its devices.
@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_equals_torchvisions(ratio, device):
    maps = leaf(device, 2, 3, 9, 13).contiguous(memory_format=torch.channels_last)
    rois = maps.new_tensor([[0, -9, 3, 20, 17], [1, 5, 5, 70, 44], [1, 8, 8, 9, 9]])
    expected = torchvision.ops.roi_align(maps, rois, (3, 5), 0.25, ratio, aligned=True)
    assert_same_with_slopes(mmcv.ops.roi_align(maps, rois, (3, 5), 0.25, ratio), expected, maps)


def test_a_rotated_roi_turns_its_crop(device):
    maps = leaf(device, 1, 3, 8, 8)
    rois = maps.new_tensor([[0, 3, 4, 6, 2, math.pi / 2]])
    found = mmcv.ops.roi_align_rotated(maps, rois, (2, 6), 1.0, 1, True, True)
    assert_same_with_slopes(found, maps[..., 1:7, 2:4].rot90(1, (2, 3)), maps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [[], [[0, math.nan, 1, math.inf, 1, 0]]], ids=["none", "NaN"])
def test_no_roi_or_a_diverged_one_reads_nothing(rows, dtype, device):
    maps = leaf(device, 1, 3, 8, 8).to(dtype)
    found = mmcv.ops.roi_align_rotated(maps, maps.new_tensor(rows).view(-1, 6), 2, 1.0)
    assert found.shape == (len(rows), 3, 2, 2) and not found.any()
    assert not torch.autograd.grad(found.sum(), maps)[0].any()


def test_deformable_convolution_equals_torchvisions(device):
    leaves = [leaf(device, *shape) for shape in [(2, 8, 6, 7), (2, 36, 6, 7), (6, 4, 3, 3)]]
    expected = torchvision.ops.deform_conv2d(*leaves, padding=1)
    assert_same_with_slopes(mmcv.ops.deform_conv2d(*leaves, 1, 1, 1, 2, 2), expected, leaves)


def test_feature_align_reads_the_centre_with_mmcvs_order_of_axes(device):
    maps = leaf(device, 1, 3, 4, 6)
    boxes = maps.new_tensor([[8, 32, 5, 5, 0]] * 24)
    found = mmcv.ops.rotated_feature_align(maps, boxes, 1 / 8)
    assert_same_with_slopes(found, maps + maps[..., 1:2, 4:5], maps)


def test_the_rotated_filter_makes_quarter_turns(device):
    weight = leaf(device, 2, 3, 1, 3, 3)
    indices = ORConv2d(3, 2, 3, arf_config=(1, 4)).indices.to(device)
    turns = [weight[:, :, 0].rot90(-turn, (2, 3)) for turn in range(4)]
    found = mmcv.ops.active_rotated_filter(weight, indices)
    assert_same_with_slopes(found, torch.stack(turns, 1).flatten(0, 1), weight)


def test_any_other_op_says_how_to_get_it():
    with pytest.raises(GmiouError, match=r"min_area_polygons; install"):
        mmcv.ops.min_area_polygons(torch.ones(1, 18))
    with pytest.raises(GmiouError, match=r"pool_mode='max'; install"):
        mmcv.ops.RoIAlign(2, pool_mode="max")(torch.ones(1, 1, 4, 4), torch.ones(1, 5))


@pytest.mark.parametrize(
    ("folder", "op"),
    [
        ("rotated_reppoints", "min_area_polygons"),
        ("oriented_reppoints", "chamfer_distance"),
        ("cfa", "convex_iou"),
        ("sasm_reppoints", "points_in_polygons"),
        ("gliding_vertex", "nms_quadri"),
        ("redet", "riroi_align_rotated"),
    ],
)
def test_a_missing_op_is_named_before_anything_is_built(folder, op):
    configs = Path(mmrotate.__path__[0], ".mim", "configs", folder)
    with pytest.raises(GmiouError, match=op):
        GMIoURunner.from_cfg(Config.fromfile(min(configs.glob("*dota.py"))))


@pytest.mark.parametrize("assigner", ["mmdet.MaxIoUAssigner", "RotatedMaxIoUAssigner"])
@pytest.mark.parametrize(
    "name",
    [
        "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py",
        "kfiou/rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota.py",
    ],
)
def test_mmrotates_retinanet_trains_and_predicts(name, assigner, device):
    torch.manual_seed(0)
    register_all_modules(init_default_scope=False)
    config = get_config(f"mmrotate::{name}").model
    config.backbone.update(depth=18, base_channels=8, stem_channels=8, init_cfg=None)
    config.neck.update(in_channels=[8, 16, 32, 64], out_channels=8)
    config.bbox_head.update(in_channels=8, feat_channels=8)
    config.train_cfg.assigner.type = assigner
    config.test_cfg.score_thr = 0
    with DefaultScope.overwrite_default_scope("mmrotate"):
        model = MODELS.build(config).to(device)
    model.bbox_head.init_weights()
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape"), (64, 64))
    sample = DetDataSample(metainfo=dict(scale_factor=(1, 1), **shapes))
    objects = InstanceData(bboxes=RotatedBoxes(random_boxes(3, 64)), labels=torch.arange(3))
    sample.gt_instances = objects.to(device)
    images = torch.rand(2, 3, 64, 64, device=device)

    loss, parts = model.parse_losses(model.loss(images, [sample, sample]))
    loss.backward()
    assert parts["loss_bbox"] > 0
    assert 0 < model.bbox_head.retina_cls.weight.grad.norm() < math.inf

    with torch.no_grad():
        found = model.eval().predict(images[:1], [sample])[0].pred_instances
    ious = mmcv.ops.box_iou_rotated(found.bboxes, found.bboxes).triu(1)
    assert len(found) > 15
    assert ious[found.labels[:, None] == found.labels].max() < 0.101
