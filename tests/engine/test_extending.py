"""Users' own classes and settings take effect on every path, or are refused."""

import copy

import pytest
import torch
from mmdet.models import DetDataPreprocessor, FocalLoss, RetinaNet
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper
from mmrotate.models.task_modules import DeltaXYWHTRBBoxCoder

import gmiou_mmrotate as gmiou
from gmiou_mmrotate.checkpoints.format import write_checkpoint
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.fast.ladder import Tier
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.inference.export import export_onnx
from tests.fast.steps import fast_pair, step
from tests.stored import random_checkpoint
from tests.tiny import build_model, random_items, tiny_config


def hundredfold(base, method="forward"):
    def scaled(self, *args, **kwargs):
        return 100 * getattr(base, method)(self, *args, **kwargs)

    return type("Hundredfold", (base,), {method: scaled})


def first_losses(**overrides):
    """They must be the same on the plain path and on the eager tier."""
    model = build_model(tiny_config(**overrides).model)
    wrapper = OptimWrapper(torch.optim.SGD((plain := copy.deepcopy(model)).parameters(), lr=0))
    expected = plain.train_step(pseudo_collate(random_items([3, 2])), wrapper)
    fast, wrapper = fast_pair(model)
    logged = step(fast, wrapper, random_items([3, 2]))
    assert fast.step.tier is Tier.EAGER
    losses = {name: float(logged[name]) for name in expected}
    assert losses == pytest.approx({k: v.item() for k, v in expected.items()}, rel=1e-3)
    losses["loss_bbox"] += losses.pop("loss_centre", 0)
    return losses


@pytest.fixture(scope="module")
def usual():
    return first_losses()


@pytest.mark.parametrize(
    ("setting", "subclass", "name"),
    [
        ("loss_bbox.type", hundredfold(gmiou.GMIoULoss), "loss_bbox"),
        ("loss_bbox.type", hundredfold(gmiou.GMIoULoss, "_reduce"), "loss_bbox"),
        ("loss_cls.type", hundredfold(FocalLoss), "loss_cls"),
        ("loss_angle.type", hundredfold(gmiou.DCLLoss), "loss_angle"),
        ("type", hundredfold(gmiou.GMIoURetinaHead, "class_loss"), "loss_cls"),
    ],
)
def test_a_subclass_that_multiplies_a_loss(usual, setting, subclass, name):
    losses = first_losses(**{f"model.bbox_head.{setting}": subclass})
    assert losses[name] == pytest.approx(100 * usual[name], rel=1e-3)


class AssignsNothing(gmiou.RotatedMaxIoUAssigner):
    def assign(self, *args, **kwargs):
        result = super().assign(*args, **kwargs)
        result.gt_inds.zero_()
        return result


def test_an_assigners_or_a_coders_override_runs(usual):
    assert first_losses(**{"model.train_cfg.assigner.type": AssignsNothing})["loss_bbox"] == 0
    coder = {"model.bbox_head.bbox_coder.type": hundredfold(DeltaXYWHTRBBoxCoder, "encode")}
    assert first_losses(**coder)["loss_bbox"] > 10 * usual["loss_bbox"]


def test_mmrotates_own_parts_fit_the_head(usual):
    calculator = dict(type="FakeRBboxOverlaps2D")
    losses = first_losses(
        **{
            "model.train_cfg.assigner": dict(
                _delete_=True,
                type="mmdet.MaxIoUAssigner",
                pos_iou_thr=0.5,
                neg_iou_thr=0.4,
                iou_calculator=calculator,
            ),
            "model.bbox_head.loss_bbox": dict(type="KFLoss"),
            "model.bbox_head.angle_coder": dict(
                _delete_=True, type="PSCCoder", angle_version="le90"
            ),
            "model.bbox_head.loss_angle": dict(type="mmdet.L1Loss"),
        }
    )
    assert losses["loss_cls"] == pytest.approx(usual["loss_cls"], rel=0.05)
    assert losses["loss_bbox"] > 0 and losses["loss_angle"] > 0


def test_pos_weight_weights_the_positives(usual):
    # At the start nearly all of the focal loss is the positives'.
    ratio = first_losses(**{"model.train_cfg.pos_weight": 50})["loss_cls"] / usual["loss_cls"]
    assert 45 < ratio < 50


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("test_cfg.nms.type", "x", "test_cfg.nms.type"),
        ("test_cfg.nms.iou_thr", 0.3, "iou_thr"),
        ("test_cfg.score_threshold", 0.3, "score_threshold"),
        ("test_cfg.max_per_img", "many", "max_per_img"),
        ("train_cfg.allowed_border", 0, "allowed_border"),
        ("train_cfg.sampler", dict(type="mmdet.RandomSampler", num=9, pos_fraction=1), "sampler"),
        ("train_cfg.pos_weights", 2, "pos_weights"),
        ("bbox_head.type", hundredfold(gmiou.GMIoURetinaHead, "loss_by_feat_single"), "never be"),
    ],
)
def test_what_would_be_ignored_is_refused(setting, value, named):
    with pytest.raises(ValueError, match=named):
        build_model(tiny_config(**{f"model.{setting}": value}).model)


class ExtraLoss(gmiou.GMIoURetinaHead):
    def loss_by_feat(self, *args, **kwargs):
        losses = super().loss_by_feat(*args, **kwargs)
        return {**losses, "loss_mine": losses["loss_cls"] * 0 + 7}


class BestOnly(gmiou.GMIoURetinaHead):
    def predict_by_feat(self, *args, **kwargs):
        return [found[:1] for found in super().predict_by_feat(*args, **kwargs)]


class OwnLoss(RetinaNet):
    def loss(self, *args, **kwargs):
        return {**super().loss(*args, **kwargs), "loss_mine": torch.tensor(7.0)}


class Blinding(DetDataPreprocessor):
    def forward(self, data, training=False):
        data = super().forward(data, training)
        return {**data, "inputs": data["inputs"] * 0}


def short_run(data, folder, **overrides):
    cfg = tiny_config(data, folder, **{"train_cfg.max_epochs": 1, **overrides})
    cfg.train_dataloader.dataset.indices = 4
    cfg.default_hooks.checkpoint = None
    return cfg


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("model.bbox_head.type", ExtraLoss, "ExtraLoss.loss_by_feat"),
        ("model.type", OwnLoss, "OwnLoss.loss"),
        ("model.data_preprocessor.type", Blinding, "Blinding.forward"),
        ("model.backbone.with_cp", True, "with_cp"),
        ("model.backbone.norm_cfg", dict(type="SyncBN"), "SyncBN"),
        (
            "model.data_preprocessor.batch_augments",
            [dict(type="mmdet.BatchFixedSizePad", size=(96, 96))],
            "batch_augments",
        ),
        ("optim_wrapper.type", type("Mine", (OptimWrapper,), {}), "Mine"),
        ("optim_wrapper.clip_grad", dict(_delete_=True, type="value", clip_value=1), "by value"),
        ("efficient_conv_bn_eval", ["backbone"], "efficient_conv_bn_eval"),
    ],
)
def test_what_the_fast_step_cannot_take_trains_on_the_plain_one(
    tiny_data, tmp_path, warned, setting, value, named
):
    cfg = short_run(tiny_data, tmp_path, **{setting: value})
    config.drop_stages(cfg, "val")
    runner = gmiou.GMIoURunner.from_cfg(cfg)
    runner.train()
    (warning,) = warned
    assert "plain tier" in warning and named in warning
    assert not isinstance(runner.model, FastModel) and runner.iter == 1
    assert ("train/loss_mine" in runner.message_hub.log_scalars) == (value in (ExtraLoss, OwnLoss))


def test_the_usual_types_as_classes_stay_on_the_fast_path_and_the_log_says_so(tiny_data, tmp_path):
    cfg = short_run(
        tiny_data, tmp_path, **{"optim_wrapper.type": OptimWrapper, "model.type": RetinaNet}
    )
    cfg.update(log_level="INFO", fast=dict(precision="fp16", graph=False))
    runner = gmiou.GMIoURunner.from_cfg(cfg)
    runner.train()
    log = next(tmp_path.glob("*/*.log")).read_text()
    assert log.index("Inference: eager tier") < log.index("Training step: eager tier, fp16")
    assert "reserved_MiB: " in log and "loss_scale: " in log


def test_a_fault_of_validation_shows_before_the_first_step(tiny_data, tmp_path):
    class Broken(Hook):
        def before_run(self, runner):
            runner.detector.bbox_head.decode = None

    runner = gmiou.GMIoURunner.from_cfg(short_run(tiny_data, tmp_path))
    runner.register_hook(Broken())
    with pytest.raises(TypeError):
        runner.train()
    assert runner.iter == 0


def saved(folder, setting, cls):
    checkpoint = random_checkpoint(tiny_config())
    part = checkpoint["gmiou"]["model"][setting]
    part["type"] = cls.__name__
    write_checkpoint(checkpoint, folder / "model.pth")
    return folder / "model.pth"


@pytest.fixture
def registered():
    from mmengine.registry import MODELS

    for cls in (BestOnly, Blinding):
        MODELS.register_module(module=cls, force=True)


def test_overrides_run_in_predict_and_are_refused_by_export(registered, tmp_path):
    images = [item["inputs"].permute(1, 2, 0).numpy().copy() for item in random_items([0, 0])]
    detector = gmiou.Detector(path := saved(tmp_path, "bbox_head", BestOnly), "cpu")
    assert len(detector(images[0])) == 1 and detector.tier == "eager"
    with pytest.raises(gmiou.GmiouError, match=r"BestOnly\.predict_by_feat"):
        export_onnx(path, tmp_path / "model.onnx")

    detector = gmiou.Detector(path := saved(tmp_path, "data_preprocessor", Blinding), "cpu")
    first, second = (detector(image).scores.tolist() for image in images)
    assert first and first == second and detector.tier == "plain"
    with pytest.raises(gmiou.GmiouError, match=r"Blinding\.forward"):
        export_onnx(path, tmp_path / "model.onnx")
