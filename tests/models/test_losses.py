import math
import subprocess
import sys

import pytest
import torch
from mmdet.models.losses.utils import weight_reduce_loss
from mmrotate.models.losses import GDLoss, KFLoss
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from gmiou_mmrotate import GaussianLoss, GmiouError, GMIoULoss, KFIoULoss, SkewIoULoss, functional
from tests.functional import oracles
from tests.functional.oracles import boxes, random_pairs
from tests.models.loss_family import FAMILY, build, each_of


@pytest.mark.parametrize(
    ("fun", "form"),
    [
        ("none", lambda x: 1 - x),
        ("ln", lambda x: -x.log()),
        ("exp", lambda x: (1 - x).exp() - 1),
        ("sqrt", lambda x: (1 - x).sqrt()),
    ],
)
def test_each_form_of_each_measure(fun, form):
    pair = random_pairs(50, jitter=0.1)
    options = dict(fun=fun, centre_term=None, reduction="none")
    for variant in ("paper", "mixture", "centred"):
        expected = form(functional.gmiou(*pair, 0.4, False, variant))
        assert_close(
            GMIoULoss(beta=0.4, normalize=False, variant=variant, **options)(*pair), expected
        )
    assert_close(KFIoULoss(**options)(*pair), form(functional.kfiou(*pair)))
    iou = functional.skew_iou(*pair)
    penalty = iou - functional.skew_iou(*pair, "diou")
    assert_close(SkewIoULoss("diou", **options)(*pair), form(iou) + penalty)


def test_the_centre_term_of_decoded_boxes_is_in_the_targets_frame():
    # Along the target the offset is 10 / 20, across it 1 / 20, which is below the knee at 1/9.
    pair = boxes([[1, 10, 40, 10, math.pi / 2]], [[0, 0, 40, 10, math.pi / 2]])
    terms = GMIoULoss(loss_weight=5).terms(*pair)
    assert terms["loss_bbox"].item() == pytest.approx(0)
    assert terms["loss_centre"].item() == pytest.approx(5 * (0.5 - 1 / 18 + 4.5 * 0.05**2))
    assert_close(GMIoULoss(loss_weight=5)(*pair), sum(terms.values()))
    assert list(GMIoULoss(variant="centred").terms(*pair)) == ["loss_bbox"]


def test_the_mahalanobis_centre_term():
    pred, target = random_pairs(50)
    expected = oracles.quadratic_form(oracles.shift(pred, target), oracles.covariance(target))
    terms = KFIoULoss(centre_term="mahalanobis", reduction="none").terms(pred, target)
    assert_close(terms["loss_centre"], expected.log1p())


@pytest.mark.parametrize("variant", ["paper", "centred"])
def test_a_distant_box_is_still_pulled_in(variant):
    pred = boxes([1e5, 0, 40, 10, 0], dtype=torch.float32).requires_grad_()
    GMIoULoss(variant=variant)(pred, boxes([0, 0, 40, 10, 0], dtype=torch.float32)).backward()
    assert pred.grad[0, 0] > 0.01


def test_a_small_box_matches_itself_as_a_large_one_does():
    box = boxes([0.5, 0.5, 0.04, 0.01, 0.5], dtype=torch.float32)
    assert KFIoULoss()(box, box).item() == pytest.approx(2 / 3)


@pytest.mark.parametrize("fun", ["none", "ln", "exp"])
def test_kfiou_equals_mmrotates(fun):
    pred, target = random_pairs(100)
    offsets, goal, weight = torch.rand(3, 100, 5, generator=torch.Generator().manual_seed(0))
    found, expected = (
        loss(offsets - 0.5, goal - 0.5, weight, 7, pred_decode=pred, targets_decode=target)
        for loss in (KFIoULoss(fun, loss_weight=5), KFLoss(fun, loss_weight=5))
    )
    assert_close(found, expected, rtol=1e-5, atol=0)


@each_of(
    [
        dict(loss_type="gwd"),
        dict(loss_type="gwd", fun="sqrt", tau=2.0, alpha=0.7, normalize=False),
        dict(loss_type="kld"),
        dict(loss_type="kld", fun="log1p", tau=1.0),
        dict(loss_type="kld", fun="none", alpha=2.0, sqrt=False),
    ]
)
def test_gwd_and_kld_equal_mmrotates(config):
    pred, target = random_pairs(200)
    pred.requires_grad_()
    values = [loss(reduction="none", **config)(pred, target) for loss in (GaussianLoss, GDLoss)]
    assert_close(*values)
    assert_close(*(torch.autograd.grad(value.sum(), pred) for value in values))


def test_probiou_is_the_hellinger_or_the_bhattacharyya_distance():
    pair = random_pairs(50)
    hellinger = GaussianLoss("probiou", reduction="none")(*pair)
    assert_close(hellinger, 1 - functional.probiou(*pair))
    found = GaussianLoss("probiou", sqrt=False, reduction="none")(*pair)
    assert_close(found, -(1 - hellinger**2).log())


@pytest.mark.parametrize(
    ("reduction", "avg_factor"),
    [("none", None), ("none", 3), ("sum", None), ("mean", None), ("mean", torch.tensor(3.0))],
)
@pytest.mark.parametrize("width", [None, 1, 5])
def test_weights_and_reductions_are_mmdets(reduction, avg_factor, width):
    pair, weight = random_pairs(6), torch.arange(6)
    expected = weight_reduce_loss(GMIoULoss(reduction="none")(*pair), weight, reduction, avg_factor)
    weight = weight[:, None].expand(6, width) if width else weight
    found = GMIoULoss(loss_weight=2)(*pair, weight, avg_factor, reduction)
    assert_close(found, 2 * expected, rtol=1e-6, atol=0)


def test_encoded_offsets_are_refused_on_the_first_call():
    offsets = boxes([0.1, -0.2, 0.3, -0.6, 0.1])
    with pytest.raises(GmiouError, match="reg_decoded_bbox"):
        GMIoULoss()(offsets * 0, offsets)


def test_encoded_offsets_are_refused_on_a_level_without_objects():
    offsets = 0.1 * torch.randn(36, 5, generator=torch.Generator().manual_seed(0))
    with pytest.raises(GmiouError, match="reg_decoded_bbox"):
        SkewIoULoss()(offsets, torch.zeros(36, 5), torch.zeros(36, 5))


@pytest.mark.parametrize(
    ("pred", "target", "weight"),
    [
        ([0.5, 0.5, 0.04, 0.01, 0.5], [0.1, -0.01, 0.002, 0.001, -1], 1),
        ([0.5, 0.5, 0.04, 0.01, 0.5], [0, 0, 0, 0, 0], 0),
        ([4, 4, 0, 0, 0], [0, 0, 40, 10, 0], 1),
        ([2, 2, -0.3, 0.1, 0], [0, 0, 40, 10, 0], 1),
        ([60, 4, -0.3, 0.1, 0], [0, 0, 0, 0, 0], 0),
    ],
    ids=["normalised", "normalised background", "FCOS", "RTMDet", "RTMDet background"],
)
def test_decoded_boxes_are_not_taken_for_offsets(pred, target, weight):
    pred, target = boxes(*[pred] * 20), boxes(*[target] * 20)
    assert GMIoULoss()(pred, target, torch.full((20,), weight)).isfinite()


class Recorded(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.add(op)
        return op(*args, **(kwargs or {}))


def test_only_the_first_call_with_decoded_boxes_reads_values():
    pred, target = random_pairs(4)
    loss = GMIoULoss()

    def reads(**decoded):
        with Recorded() as recorded:
            loss(pred, target, **decoded)
        return torch.ops.aten._local_scalar_dense.default in recorded.ops

    assert [reads(pred_decode=pred, targets_decode=target), reads(), reads()] == [
        False,
        True,
        False,
    ]


@each_of(
    [
        dict(type="GMIoULoss", beta=1.5),
        dict(type="GMIoULoss", fun="log"),
        dict(type="GMIoULoss", variant="true"),
        dict(type="KFIoULoss", centre_term="l2"),
        dict(type="KFIoULoss", reduction="average"),
        dict(type="SkewIoULoss", penalty="iou"),
        dict(type="GaussianLoss", loss_type="jd"),
        dict(type="PIoULoss", pixels=2.5),
    ]
)
def test_a_bad_option_is_named(config):
    with pytest.raises(ValueError, match=list(config)[1]):
        build(config)


@pytest.mark.parametrize(
    "arguments",
    [
        dict(reduction_override="average"),
        dict(avg_factor=2, reduction_override="sum"),
        dict(weight=torch.ones(3)),
        dict(pred_decode=torch.ones(2, 5)),
    ],
)
def test_a_bad_call_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        GMIoULoss()(*random_pairs(2), **arguments)


def test_the_losses_need_no_openmmlab():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["mmcv", "mmdet", "mmengine", "mmrotate"]))
import torch, gmiou_mmrotate as g
pred = torch.tensor([[1.0, 2, 30, 10, 0.2]], requires_grad=True)
for config in {FAMILY}:
    getattr(g, config.pop("type"))(**config)(pred, pred.detach() + 1).backward()
for coder, loss in (g.DCLCoder(), g.DCLLoss()), (g.CSLAngleCoder(), g.CSLLoss()):
    code = coder.encode(pred[:, 4])
    assert loss(code, code) > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)
