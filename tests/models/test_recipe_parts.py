"""The log-covariance coder, IoU-aware scores, norms by level, quarter-turn codes and backbones."""

import math

import pytest
import torch
from mmdet.models.losses import QualityFocalLoss
from mmengine.dataset import pseudo_collate
from safetensors.torch import save_file
from shapely import Polygon

from gmiou_mmrotate import (
    GmiouError,
    GMIoULoss,
    IoUFocalLoss,
    LogCovarianceCoder,
    QuarterDCLCoder,
    QuarterPhaseCoder,
    TimmBackbone,
    ops,
)
from gmiou_mmrotate.functional import corners, skew_iou
from gmiou_mmrotate.functional.coders import quarter_turn_residue
from gmiou_mmrotate.models.head import Outputs
from gmiou_mmrotate.models.targets import Objects
from tests.tiny import build_model, instances, random_items, recipe_config, tiny_config

PARTS = {
    "coder": dict(bbox_coder=dict(_delete_=True, type="LogCovarianceCoder")),
    "scores": dict(loss_cls=dict(_delete_=True, type="IoUFocalLoss", use_sigmoid=True)),
    "norms": dict(norm_cfg=dict(_delete_=True, type="LevelBatchNorm")),
    "dcl": dict(angle_coder=dict(_delete_=True, type="QuarterDCLCoder")),
    "phase": dict(
        angle_coder=dict(_delete_=True, type="QuarterPhaseCoder"), loss_angle=dict(type="PhaseLoss")
    ),
}


def random_boxes(seed, count=200):
    values = torch.rand(count, 5, generator=torch.Generator().manual_seed(seed), dtype=torch.double)
    return values * torch.tensor([300, 300, 90, 90, 12]) + torch.tensor([0, 0, 8, 8, -6])


def half_log_covariance(boxes):
    along, across = (corners(boxes)[:, 1:3] - corners(boxes)[:, :2]).unbind(1)
    covariance = along[:, None] * along[..., None] + across[:, None] * across[..., None]
    values, vectors = torch.linalg.eigh(covariance)
    return vectors @ torch.diag_embed(values.log() / 2) @ vectors.mT


def test_the_code_is_the_logarithm_of_the_covariance_and_decodes_to_the_box():
    anchors, boxes, coder = random_boxes(0), random_boxes(1), LogCovarianceCoder()
    code = coder.encode(anchors, boxes)
    s, u, v = code[:, 2:].unbind(1)
    expected = half_log_covariance(boxes) - half_log_covariance(anchors)
    torch.testing.assert_close(torch.stack((s + u, v, v, s - u), 1), expected.flatten(1))
    assert skew_iou(coder.decode(anchors, code).tensor.double(), boxes).min() > 0.9999


def test_a_square_anchor_can_learn_any_angle_from_its_first_step():
    anchor, target = torch.tensor([[0, 0, 24.0, 24, 0]]), torch.tensor([[0, 0, 48.0, 12, 0.7]])
    offsets = torch.zeros(1, 5, requires_grad=True)

    GMIoULoss()(LogCovarianceCoder(use_box_type=False).decode(anchor, offsets), target).backward()
    u, v = -offsets.grad[0, 3:]
    assert math.atan2(v, u) / 2 == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("decoded", [False, True])
def test_the_coder_fits_mmrotates_own_head(decoded):
    cfg = tiny_config().model
    kept = ("num_classes", "in_channels", "feat_channels", "anchor_generator", "loss_cls")
    cfg.bbox_head = dict(
        type="mmdet.RetinaHead",
        **{name: cfg.bbox_head[name] for name in kept},
        bbox_coder=dict(type="LogCovarianceCoder"),
        reg_decoded_bbox=decoded,
        loss_bbox=dict(type="GMIoULoss" if decoded else "mmdet.L1Loss"),
    )
    cfg.train_cfg.update(allowed_border=-1, pos_weight=-1)
    model = build_model(cfg)
    batch = model.data_preprocessor(pseudo_collate(random_items([3, 2])), True)
    sum(model(**batch, mode="loss")["loss_bbox"]).backward()
    assert 0 < model.bbox_head.retina_reg.weight.grad.norm() < math.inf
    with torch.no_grad():
        assert model.eval()(**batch, mode="predict")[0].pred_instances.bboxes.shape[1] == 5


@pytest.mark.parametrize("part", PARTS)
def test_each_part_works_alone_in_the_papers_model(part):
    cfg = tiny_config()
    cfg.merge_from_dict({"model.bbox_head": PARTS[part]})
    model = build_model(cfg.model)
    batch = model.data_preprocessor(pseudo_collate(random_items([3, 0])), True)
    model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert all(weight.grad.isfinite().all() for weight in model.bbox_head.parameters())
    with torch.no_grad():
        assert len(model.eval()(**batch, mode="predict")[0].pred_instances)


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_the_class_loss_is_mmdets_quality_focal_loss_on_shapelys_iou(fixed_shapes):
    head, sizes = build_model(recipe_config().model).bbox_head, ((12, 12), (6, 6))
    truth = [item["data_samples"].gt_instances for item in random_items([4, 2])]
    targets, anchors = head.assign(sizes, Objects.pack(truth)), head.anchors(sizes, "cpu")
    outputs = Outputs(*(0.2 * torch.randn(2, len(anchors), n) for n in (3, 5, 2)))
    losses = head.dense_loss(outputs, anchors, targets, fixed_shapes)

    boxes = head.decode(anchors.repeat(2, 1), *(each.flatten(0, 1) for each in outputs[1:]))
    pairs = zip(corners(boxes), corners(targets.boxes.flatten(0, 1)), strict=True)
    shapes = [(Polygon(a), Polygon(b)) for a, b in pairs]
    ious, labels = torch.tensor([(a & b).area / (a | b).area for a, b in shapes]), targets.labels
    labels = labels.flatten().where(labels.flatten() >= 0, 3)
    count = ious[labels < 3].clamp(min=0.5).sum()
    expected = QualityFocalLoss()(outputs[0].flatten(0, 1), (labels, ious), avg_factor=count)
    torch.testing.assert_close(losses["loss_cls"], expected, rtol=1e-4, atol=0)


def test_the_quality_loss_refuses_plain_labels():
    with pytest.raises(ValueError, match="a target for each class"):
        IoUFocalLoss()(torch.zeros(4, 3), torch.zeros(4))


def test_each_level_keeps_its_own_statistics():
    head = build_model(recipe_config().model).bbox_head
    fine = torch.randn(2, head.in_channels, 8, 8)
    head((fine, 100 * fine))
    first, second = (norm.running_var - 0.9 for norm in head.cls_convs[0].norm.norms)
    torch.testing.assert_close(second, 1e4 * first, rtol=0.01, atol=0)


@pytest.mark.parametrize("coder", [QuarterDCLCoder(), QuarterDCLCoder(6), QuarterPhaseCoder()])
def test_a_square_has_one_code_which_decodes_to_its_angle(coder):
    angles = torch.linspace(-1.5, 1.5, 301, dtype=torch.double)[:, None] + 1e-3
    codes = coder.encode(angles)
    torch.testing.assert_close(coder.encode(angles + math.pi / 2), codes)
    binned = isinstance(coder, QuarterDCLCoder)
    decoded = coder.decode(40 * (codes - 0.5) if binned else codes, keepdim=True)
    half_a_bin = math.pi / 4 / 2**coder.encode_size if binned else 0
    assert quarter_turn_residue(decoded - angles).abs().max() < half_a_bin + 1e-5


def test_an_unsure_bit_decodes_to_the_angle_between_two_bins():
    coder, step = QuarterDCLCoder(), math.pi / 32
    edges = torch.arange(16) * step
    logits = 20 * (coder.encode(edges) + coder.encode(edges + step) - 1)
    assert quarter_turn_residue(coder.decode(logits) - edges - step / 2).abs().max() < 1e-4


def test_a_quarter_turn_code_never_turns_a_long_box_across_itself():
    head = build_model(recipe_config(**{"model.bbox_head.angle_source": "code"}).model).bbox_head
    anchor, box = torch.tensor([[0, 0, 24.0, 24, 0]]), torch.tensor([[0, 0, 48.0, 12, 1.2]])
    offsets, code = head.bbox_coder.encode(anchor, box), head.angle_coder.encode(box[:, 4:] + 0.1)
    assert head.decode(anchor, offsets, code)[0, 4] == pytest.approx(1.3, abs=1e-4)


@pytest.mark.parametrize(
    "head",
    [
        dict(loss_angle=dict(type="DCLLoss")),
        dict(angle_coder=dict(type="DCLCoder")),
        dict(
            angle_coder=dict(type="QuarterDCLCoder"), loss_angle=dict(type="DCLLoss", adarsw=True)
        ),
    ],
)
def test_a_loss_that_does_not_fit_the_code_is_refused(head):
    with pytest.raises(ValueError, match=r"PhaseLoss|DCLLoss|half turn"):
        build_model(recipe_config(**{"model.bbox_head": head}).model)


@pytest.mark.parametrize("config", [tiny_config, recipe_config])
def test_an_ignored_objects_own_anchors_are_not_background(config):
    head = build_model(config().model).bbox_head
    sizes, thin, other = head.map_sizes(96, 96), [3, 40, 40, 5, 1.4], instances([70, 70, 30, 20, 0])
    wanted = head.assign(sizes, Objects.pack([instances(thin)])).labels >= 0
    alone = head.assign(sizes, Objects.pack([other])).labels
    labels = head.assign(sizes, Objects.pack([other], [instances(thin)])).labels
    assert wanted.any() and (alone[wanted] == ops.BACKGROUND).all()
    assert (labels[wanted] == ops.NEITHER).all() and torch.equal(labels >= 0, alone >= 0)
    assert (labels == ops.NEITHER).float().mean() < 0.05


@pytest.mark.parametrize("name", ["small", "nano"])
@pytest.mark.parametrize("strides", [[8, 16], [4, 8], [8, 16, 32, 64]])
def test_the_neck_fits_itself_and_every_weight_has_a_use(name, strides):
    overrides = {"model.bbox_head.anchor_generator.strides": strides}
    model = build_model(recipe_config(name=f"gmiou_retinanet_{name}", **overrides).model).train()
    maps, width = model.extract_feat(torch.randn(2, 3, 64, 128)), model.bbox_head.in_channels
    assert [each.shape[1:] for each in maps] == [(width, 64 // s, 128 // s) for s in strides]
    sum(each.sum() for each in maps).backward()
    weights = [*model.backbone.parameters(), *model.neck.parameters()]
    assert all((weight.grad is not None) == weight.requires_grad for weight in weights)


def test_timms_weights_load_and_the_frozen_layers_stay_as_they_are(tmp_path):
    import timm

    whole, path = timm.create_model("resnet10t").eval(), tmp_path / "weights.safetensors"
    save_file(whole.state_dict(), path)
    source = dict(type="Pretrained", checkpoint=str(path))
    backbone = TimmBackbone("resnet10t", max_stride=8, frozen_stride=4, init_cfg=source)
    backbone.init_weights()
    images = torch.randn(2, 3, 32, 32)
    expected = whole.forward_intermediates(images, intermediates_only=True)[:3]
    torch.testing.assert_close(backbone.eval()(images), expected)

    before = {name: value.clone() for name, value in backbone.state_dict().items()}
    backbone.train()(images)
    moved = [name for name, value in backbone.state_dict().items() if (value != before[name]).any()]
    learning = [name for name, weight in backbone.named_parameters() if weight.requires_grad]
    assert {name.split(".")[1] for name in moved} == {"layer2"}
    assert {name.split(".")[1] for name in learning} == {"layer2"}
    with pytest.raises(GmiouError, match="same architecture"):
        TimmBackbone("resnet18", init_cfg=source).init_weights()


@pytest.mark.parametrize("name", ["hf-hub:timm/resnet18.a1_in1k", "local-dir:.", "resnet19"])
def test_a_backbones_name_is_never_a_place_to_read_from(name, monkeypatch):
    monkeypatch.setattr("timm.create_model", pytest.fail)
    with pytest.raises(GmiouError, match="no architecture"):
        TimmBackbone(name)
