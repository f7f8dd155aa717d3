"""A model that changes during a run trains as it would with no graph."""

import random

import pytest
from mmengine.logging import MessageHub

from gmiou_mmrotate import GMIoULoss
from gmiou_mmrotate.fast import graphs, ladder
from gmiou_mmrotate.fast.ladder import Tier
from tests.fast.descent import BATCHES, CAPTURE, assert_fell, run
from tests.fast.steps import (
    assert_same_training,
    fast_pair,
    flat_state,
    step,
    trained_plainly,
)
from tests.tiny import random_items, tiny_model

pytestmark = pytest.mark.usefixtures("compiler")


def heavier_box_loss(model):
    model.bbox_head.loss_bbox.loss_weight *= 10


CHANGES = {
    "loss weight": heavier_box_loss,
    "another loss": lambda model: setattr(model.bbox_head, "loss_bbox", GMIoULoss(loss_weight=50)),
    "train_cfg": lambda model: model.bbox_head.train_cfg.update(pos_weight=20),
    "BN.eval()": lambda model: model.backbone.eval(),
    "freezing": lambda model: model.neck.requires_grad_(False),
    "thawing": lambda model: model.backbone.layer2.requires_grad_(True),
    "forward hook": lambda model: model.neck.fpn_convs[0].register_forward_hook(lambda *c: -c[2]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_hook_changes_reaches_the_graph(graph_device, warned, change):
    def hook(model, step):
        if step == 2:
            CHANGES[change](model)

    model = tiny_model().to(graph_device)
    model.backbone.layer2.requires_grad_(False)
    start, plain = flat_state(model), trained_plainly(model, batches=BATCHES, hook=hook)
    fast = run(graph_device, model, hook=hook, compile=True)
    assert not warned and fast.step.graphs
    assert_same_training(start, model, plain, tolerance=0.01)


def test_a_model_that_changes_at_every_step_runs_eagerly(graph_device, warned):
    def hook(model, step):
        model.bbox_head.loss_bbox.loss_weight += 5

    expected = trained_plainly(tiny_model().to(graph_device), batches=BATCHES, hook=hook)
    fast = run(graph_device, hook=hook, compile=True)
    tiers = Tier.COMPILED_AND_CAPTURED, Tier.EAGER
    assert_fell(fast, warned, tiers, "keeps changing", expected)


def test_setting_the_same_value_again_keeps_the_graph(graph_device, monkeypatch):
    captures = []
    monkeypatch.setattr(graphs.Recorder, "capture", lambda *a: captures.append(1) or CAPTURE(*a))
    run(graph_device, hook=lambda m, _: setattr(m.bbox_head.loss_bbox, "loss_weight", float("5")))
    assert len(captures) == 1


class Counting(GMIoULoss):
    calls = 0

    def forward(self, *args, **kwargs):
        self.calls += 1
        return super().forward(*args, **kwargs)


class Branching(GMIoULoss):
    def forward(self, pred, *args, **kwargs):
        return super().forward(pred, *args, **kwargs) * (2 if pred.any() else 1)


class WarmingUp(GMIoULoss):
    def forward(self, *args, **kwargs):
        epoch = MessageHub.get_current_instance().get_info("epoch") or 0
        return super().forward(*args, **kwargs) * (1 + epoch)


class Jittered(GMIoULoss):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs) * random.uniform(1, 2)


@pytest.mark.parametrize("loss", [Counting, Branching, WarmingUp, Jittered])
def test_a_loss_that_no_graph_can_hold_runs_eagerly(graph_device, warned, loss):
    fast = run(graph_device, tiny_model(loss_bbox=dict(type=loss)), BATCHES[:1])
    assert fast.step.tier is Tier.EAGER and len(warned) == 1


def test_a_graph_that_goes_stale_later_is_found_out(graph_device, monkeypatch, warned):
    outside = dict(weight=1)

    class Scheduled(GMIoULoss):
        def forward(self, *args, **kwargs):
            return outside["weight"] * super().forward(*args, **kwargs)

    monkeypatch.setattr(ladder, "AUDIT_EVERY", 2)
    fast, wrapper = fast_pair(tiny_model(loss_bbox=dict(type=Scheduled)).to(graph_device))
    for seed in range(8):
        assert not warned
        outside["weight"] = 1 if seed < 5 else 3
        step(fast, wrapper, random_items([2, 3], seed))
    assert fast.step.tier is Tier.EAGER
