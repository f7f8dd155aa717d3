import math

import pytest
import torch
from mmengine.dataset import pseudo_collate

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.models.head import Outputs
from gmiou_mmrotate.models.targets import Objects
from tests.tiny import SIZE, build_model, instances, random_items, tiny_config, tiny_model

NO_CODE = dict(angle_coder=None, loss_angle=None)


def run(model, items, mode):
    data = model.data_preprocessor(pseudo_collate(items), training=mode == "loss")
    return model(**data, mode=mode)


@pytest.fixture
def twins(device, exact_cuda):
    """Our head and mmdet's, each with its own assigner, on the same weights and the L1 loss."""
    cfg = tiny_config().model
    cfg.bbox_head.update(NO_CODE, loss_bbox=None)
    cfg.bbox_head.loss_bbox = dict(type="mmdet.L1Loss")
    ours = build_model(cfg)
    for name in (*NO_CODE, "angle_source"):
        del cfg.bbox_head[name]
    cfg.bbox_head.type = "mmdet.RetinaHead"
    del cfg.bbox_head["train_cfg"]
    cfg.train_cfg = dict(
        assigner=dict(
            type="mmdet.MaxIoUAssigner",
            pos_iou_thr=0.5,
            neg_iou_thr=0.4,
            min_pos_iou=0,
            iou_calculator=dict(type="FakeRBboxOverlaps2D"),
        ),
        allowed_border=-1,
        pos_weight=-1,
    )
    stock = build_model(cfg)
    for conv in (stock.bbox_head.retina_cls, stock.bbox_head.retina_reg):
        conv.weight.data *= 5
    # mmdet moves a centre that lies outside the image to its edge, and we do not.
    stock.bbox_head.retina_reg.weight.data.unflatten(0, (-1, 5))[:, :2] = 0
    ours.load_state_dict(stock.state_dict())
    return ours.to(device), stock.to(device)


def test_losses_equal_those_of_mmdets_head(twins):
    ours, stock = (run(model, random_items([5, 0, 2]), "loss") for model in twins)
    assert ours.keys() == stock.keys()
    for name, value in ours.items():
        # Anchors that tie for an object's best IoU may differ in the last bit.
        torch.testing.assert_close(value, sum(stock[name]), rtol=0.02, atol=0)


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_detections_equal_those_of_mmdets_head(twins, scale):
    items = random_items([0, 0])
    for item in items:
        item["data_samples"].set_metainfo(dict(scale_factor=(scale, scale)))
    with torch.no_grad():
        results = [[s.pred_instances for s in run(m.eval(), items, "predict")] for m in twins]
    for ours, stock in zip(*results, strict=True):
        assert len(ours) > 10
        torch.testing.assert_close(ours.scores, stock.scores)
        assert torch.equal(ours.labels, stock.labels)
        torch.testing.assert_close(ours.bboxes, stock.bboxes, atol=1e-3, rtol=1e-4)


def test_each_loss_is_logged_apart():
    losses = run(tiny_model(loss_iou=dict(type="SkewIoULoss")), random_items([3]), "loss")
    assert set(losses) == {"loss_cls", "loss_bbox", "loss_centre", "loss_angle", "loss_iou"}
    assert all(value > 0 for value in losses.values())


def test_a_batch_with_no_objects_gives_every_weight_a_finite_gradient(device):
    model = tiny_model().to(device)
    losses = run(model, random_items([0, 0]), "loss")
    sum(losses.values()).backward()
    assert losses["loss_cls"] > 0
    assert losses["loss_bbox"] == losses["loss_centre"] == losses["loss_angle"] == 0
    assert all(p.grad.isfinite().all() for p in model.parameters())


def dense_inputs(head, objects):
    sizes = head.map_sizes(SIZE, SIZE)
    anchors = head.anchors(sizes, torch.device("cpu"))
    outputs = Outputs(*(torch.zeros(1, len(anchors), width) for width in (3, 5, 8)))
    return outputs, anchors, head.assign(sizes, objects)


def test_nan_on_background_anchors_does_not_reach_the_loss():
    head = tiny_model().bbox_head
    outputs, anchors, targets = dense_inputs(head, Objects.pack([instances([40, 40, 30, 12, 0.3])]))
    clean = head.dense_loss(outputs, anchors, targets)
    for values in (outputs.offsets, outputs.angle_logits):
        values[targets.labels < 0] = math.nan
        values.requires_grad_()

    losses = head.dense_loss(outputs, anchors, targets)
    sum(losses.values()).backward()

    torch.testing.assert_close(losses, clean)
    assert outputs.offsets.grad.isfinite().all() and outputs.angle_logits.grad.isfinite().all()


def test_an_ignored_object_is_neither_positive_nor_negative():
    head, box = tiny_model().bbox_head, instances([40, 40, 30, 20, 0])
    _, _, as_object = dense_inputs(head, Objects.pack([box]))
    outputs, anchors, ignored = dense_inputs(head, Objects.pack([instances([])], [box]))
    outputs.class_logits.requires_grad_()

    head.dense_loss(outputs, anchors, ignored)["loss_cls"].backward()

    assert (ignored.labels < 0).all()
    pull = outputs.class_logits.grad.abs().sum(-1)
    assert (as_object.labels >= 0).any() and not pull[as_object.labels >= 0].any()
    assert pull[0, 0] > 0


@pytest.mark.parametrize(
    ("source", "sides", "expected"),
    [
        ("regression", (21, 20), 10),
        ("code", (60, 20), -75),
        ("aspect", (60, 20), 10),
        # A near-square keeps its sides, so the code counts only modulo 90 degrees.
        ("aspect", (21, 20), 15),
        # The regression names the sides the other way round; the long edge lies at -80 degrees.
        ("code", (20, 60), -75),
        ("aspect", (20, 60), -80),
    ],
)
def test_the_angle_comes_from_its_source(source, sides, expected):
    head = tiny_model(angle_source=source).bbox_head
    anchor = torch.tensor([[0, 0, *sides, math.radians(10)]])
    logits = 20 * head.angle_coder.encode(torch.tensor([math.radians(-75)])) - 10

    _, _, w, h, angle = head.decode(anchor, torch.zeros(1, 5), logits)[0].tolist()

    assert (w, h) == pytest.approx(sorted(sides, reverse=True))
    assert math.degrees(angle) == pytest.approx(expected, abs=0.4)


def test_the_angle_branch_starts_with_no_bias():
    assert not tiny_model().bbox_head.retina_angle_cls.bias.any()


def test_offsets_stay_float32_under_autocast():
    model = tiny_model()
    with torch.autocast("cpu", torch.bfloat16):
        classes, offsets, _ = model.bbox_head.forward_single(torch.randn(1, 16, 4, 4))
    assert (classes.dtype, offsets.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (dict(angle_source="dcl"), "angle_source"),
        (dict(loss_angle=None), "loss_angle"),
        (dict(NO_CODE, angle_source="code"), "angle_coder"),
    ],
)
def test_a_bad_option_is_named(options, named):
    with pytest.raises(ValueError, match=named):
        tiny_model(**options)


def test_polygons_that_were_not_converted_are_refused():
    polygons = instances([])
    polygons.bboxes = torch.zeros(0, 8)
    with pytest.raises(GmiouError, match="ConvertBoxType"):
        Objects.pack([polygons])
