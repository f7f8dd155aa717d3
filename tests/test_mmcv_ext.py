import math

import mmcv.ops
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.hub import get_config
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from mmrotate.structures.bbox import RotatedBoxes
from mmrotate.utils import register_all_modules
from torchvision.ops import sigmoid_focal_loss

from gmiou_mmrotate import GmiouError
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


def test_any_other_op_says_how_to_get_it():
    with pytest.raises(GmiouError, match=r"roi_align_rotated_forward .* install"):
        mmcv.ops.roi_align_rotated(torch.ones(1, 1, 4, 4), torch.ones(1, 6), 2, 1.0)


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
