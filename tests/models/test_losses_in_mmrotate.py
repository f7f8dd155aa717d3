"""Every loss as `loss_bbox` in MMRotate's own detectors, built from its own configs."""

import math
from copy import deepcopy
from functools import cache
from pathlib import Path

import mmrotate
import pytest
import torch
from mmengine import Config
from mmengine.model import revert_sync_batchnorm
from mmrotate.registry import MODELS

from gmiou_mmrotate import GmiouError
from gmiou_mmrotate.engine.config import load_config
from tests.models.loss_family import FAMILY, every_kind
from tests.tiny import build_model, random_items
from tools.experiments import stock

WIDTH = 32
RETINANET = "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py"
R3DET = "kfiou/r3det-oc_r50_fpn_kfiou-ln_1x_dota.py"
# Name: (the config, what its heads must change).
DETECTORS = {
    "retinanet": (RETINANET, dict(reg_decoded_bbox=True)),
    "retinanet, KFLoss's convention": (
        RETINANET,
        dict(type="RotatedRetinaHead", loss_bbox_type="kfiou"),
    ),
    "retinanet, encoded": (RETINANET, {}),
    "fcos": ("rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py", {}),
    "atss": ("rotated_atss/rotated-atss-le90_r50_fpn_1x_dota.py", {}),
    "rtmdet": ("rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py", dict(norm_cfg=dict(type="BN"))),
    "r3det": (R3DET, {}),
}


@cache
def tiny_detector(name):
    path, changes = DETECTORS[name]
    cfg = Config.fromfile(Path(mmrotate.__file__).parent / ".mim" / "configs" / path).model
    cfg.backbone = dict(type="mmdet.ResNet", depth=18, base_channels=4, stem_channels=4)
    cfg.neck = dict(
        type="mmdet.FPN",
        in_channels=[4, 8, 16, 32],
        out_channels=WIDTH,
        start_level=1,
        num_outs=3 if name == "rtmdet" else 5,
    )
    for head in [cfg.bbox_head] if name != "r3det" else [cfg.bbox_head_init, *cfg.bbox_head_refine]:
        head.update(changes, in_channels=WIDTH, feat_channels=WIDTH, stacked_convs=1)
        head.loss_bbox = FAMILY[0]
        if "frm_cfg" in head:
            head.frm_cfg.feat_channels = WIDTH
    if name == "fcos":
        # Group normalisation needs more than one value a group on the 1 x 1 levels.
        cfg.bbox_head.norm_cfg = dict(type="GN", num_groups=4)
    return build_model(cfg)


def with_loss(name, config):
    model = deepcopy(tiny_detector(name))
    for head in list(model.modules()):
        if hasattr(head, "loss_bbox"):
            head.loss_bbox = MODELS.build(config)
    return model


def batch_for(model, counts=(5, 0)):
    items = random_items(counts, size=(64, 64))
    return model.data_preprocessor({key: [item[key] for item in items] for key in items[0]}, True)


def box_loss(losses):
    terms = [value for key, value in losses.items() if "loss_bbox" in key]
    return sum(sum(term) if isinstance(term, list) else term for term in terms)


@every_kind
@pytest.mark.parametrize("name", [name for name in DETECTORS if "encoded" not in name])
def test_a_training_step(name, config):
    model = with_loss(name, config)
    loss = box_loss(model(**batch_for(model), mode="loss"))
    loss.backward()
    assert 0 < loss < math.inf
    # The box loss alone reaches back to the first layer.
    assert 0 < model.backbone.conv1.weight.grad.norm() < math.inf
    torch.optim.SGD(model.parameters(), lr=1e-4).step()
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("counts", [(5, 0), (0, 0)])
def test_a_head_that_passes_offsets_is_told_what_to_set(counts):
    model = with_loss("retinanet, encoded", FAMILY[0])
    with pytest.raises(GmiouError, match="reg_decoded_bbox"):
        model(**batch_for(model, counts), mode="loss")


@pytest.mark.parametrize("name", ["retinanet", "retinanet, KFLoss's convention"])
def test_a_batch_without_objects_has_no_box_loss(name):
    model = with_loss(name, FAMILY[0])
    assert box_loss(model(**batch_for(model, (0, 0)), mode="loss")) == 0


def cut_down(cfg):
    return revert_sync_batchnorm(build_model(stock.cut_down(cfg, width=16, proposals=20).model))


def reaches_the_backbone(loss, model):
    (gradient,) = torch.autograd.grad(loss, next(model.backbone.parameters()), retain_graph=True)
    return 0 < loss < math.inf and 0 < gradient.norm() < math.inf


@pytest.mark.parametrize("loss", ["GMIoULoss", "KFIoULoss"])
@pytest.mark.parametrize("name", stock.DETECTORS)
def test_each_stage_of_each_detector_takes_our_losses(name, loss):
    cfg = stock.stock_config(name, dict(type=loss))
    model = cut_down(cfg)
    losses = model(**batch_for(model), mode="loss")
    stages = [box_loss({key: losses[key]}) for key in losses if "loss_bbox" in key]
    assert len(stages) == len(stock.box_heads(cfg))
    assert all(reaches_the_backbone(stage, model) for stage in stages)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("FCOS", dict(scale_angle=False)),
        ("RTMDet-R", dict(exp_on_reg=True)),
        ("RetinaNet", dict(type="AngleBranchRetinaHead")),
    ],
)
def test_a_head_with_an_angle_coder_takes_dcl(name, changes):
    cfg = stock.stock_config(name, dict(type="GMIoULoss"))
    code = dict(angle_coder=dict(type="DCLCoder", bits=4), loss_angle=dict(type="DCLLoss"))
    cfg.model.bbox_head.update(changes, **code)
    cfg.model.test_cfg.update(score_thr=0, nms_pre=10)
    model = cut_down(cfg)
    angle_loss = model(**batch_for(model), mode="loss")["loss_angle"]
    assert reaches_the_backbone(box_loss({"loss_bbox": angle_loss}), model)
    with torch.no_grad():
        found = model.eval()(**batch_for(model), mode="predict")[0].pred_instances
    bins = found.bboxes[:, 4] * 16 / math.pi
    assert len(bins) and (bins - bins.round()).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        *((f"gmiou_{name}", "GMIoULoss") for name in ("rtmdet", "oriented_rcnn", "r3det")),
        *((f"{name}_retinanet", "SmoothL1Loss") for name in ("smooth_l1", "csl")),
        *((f"{name}_retinanet", "GaussianLoss") for name in ("gwd", "kld")),
    ],
)
def test_a_shipped_config_takes_a_step_with_its_loss(name, loss):
    model = cut_down(load_config(name))
    heads = [part for part in model.modules() if hasattr(part, "loss_bbox")]
    heads = [head for head in heads if head is not getattr(model, "rpn_head", None)]
    assert {type(head.loss_bbox).__name__ for head in heads} == {loss}
    losses = model(**batch_for(model), mode="loss")
    assert reaches_the_backbone(box_loss(losses), model)
    assert ("loss_angle" in losses) == name.startswith("csl")
