"""Every loss as `loss_bbox` in MMRotate's own detectors, built from its own configs."""

import math
from copy import deepcopy
from functools import cache
from pathlib import Path

import mmrotate
import pytest
import torch
from mmengine import Config
from mmrotate.registry import MODELS

from gmiou_mmrotate import GmiouError
from tests.models.loss_family import FAMILY, every_kind
from tests.tiny import build_model, random_items
from tools.benchmarks import mmcv_ops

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
    if name == "r3det" and not mmcv_ops.is_compiled():
        # Both stages' losses still run; only the alignment of features between them needs the op.
        model.bbox_head_refine[0].feature_refine = lambda features, boxes: features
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
