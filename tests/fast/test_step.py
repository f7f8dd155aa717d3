"""The fast step against MMEngine's own, which is the oracle."""

from functools import partial

import pytest
import torch
from mmengine.dataset import pseudo_collate
from torch._subclasses import FakeTensorMode

from gmiou_mmrotate.fast import graphs, ladder
from gmiou_mmrotate.fast.batches import collate
from gmiou_mmrotate.fast.ladder import Tier
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.fast.training import Training
from tests.fast.replay import imitate_cuda_graphs
from tests.fast.steps import (
    BATCHES,
    assert_same_training,
    fast_pair,
    flat_state,
    step,
    train,
    trained_plainly,
)
from tests.tiny import build_model, random_items, recipe_config, tiny_config, tiny_model


def train_both(device, optimizer="sgd", accumulate=1, tier=Tier.CAPTURED, **settings):
    model = tiny_model().to(device)
    start, plain = flat_state(model), trained_plainly(model, optimizer, accumulate)
    fast, wrapper = fast_pair(model, optimizer, accumulate, **settings)
    train(partial(step, fast, wrapper), wrapper)
    assert fast.step.tier is tier
    if fast.network.settings.graph:
        assert len(fast.step.graphs) == min(2, ladder.MAX_GRAPHS)
    return start, model, plain


@pytest.mark.parametrize(
    ("optimizer", "accumulate"), [("sgd", 1), ("sgd", 3), ("adamw", 1), ("unfused", 1)]
)
def test_weights_match_mmengines_step(graph_device, optimizer, accumulate):
    assert_same_training(*train_both(graph_device, optimizer, accumulate), tolerance=0.01)


def test_compiled_weights_match_mmengines_step(device, exact_cuda, monkeypatch):
    tier = Tier.COMPILED_AND_CAPTURED
    if device == "cpu":
        # Traced as on CUDA, and in one piece, but without the minutes of building C++.
        trace, tier = partial(torch.compile, backend="aot_eager", fullgraph=True), Tier.COMPILED
        monkeypatch.setattr("gmiou_mmrotate.fast.training.compile_apart", trace)
        monkeypatch.setattr(Training, "fixed_shapes", True)
    assert_same_training(*train_both(device, tier=tier, compile=True), tolerance=0.01)


def test_shapes_beyond_the_last_graph_train_eagerly(graph_device, monkeypatch):
    monkeypatch.setattr(ladder, "MAX_GRAPHS", 1)
    assert_same_training(*train_both(graph_device), tolerance=0.01)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_captured_mixed_precision_matches_the_eager_step(graph_device, precision, monkeypatch):
    # Half precision would magnify the order of a sum.
    monkeypatch.setattr(Training, "fixed_shapes", True)
    models = [tiny_model().to(graph_device) for _ in range(2)]
    start = flat_state(models[0])
    for model, graph in zip(models, (True, False), strict=True):
        fast, wrapper = fast_pair(model, precision=precision, graph=graph)
        train(partial(step, fast, wrapper), wrapper)
        assert fast.step.tier is (Tier.CAPTURED if graph else Tier.EAGER)
    assert_same_training(start, *models, tolerance=0.01)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_replayed_step_never_waits_for_the_device(precision):
    fast, wrapper = fast_pair(tiny_model().cuda(), precision=precision)
    batches = [
        collate(random_items([n, 2], n), fast.network.padding).pin_memory() for n in range(6)
    ]
    for batch in batches[:4]:
        fast.train_step(batch, wrapper)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches[4:]:
            fast.train_step(batch, wrapper)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert fast.unread_log["loss"].isfinite()


@pytest.mark.parametrize(
    "head",
    [
        {},
        dict(loss_bbox=dict(type="KFIoULoss"), loss_angle=dict(adarsw=True)),
        dict(loss_bbox=dict(type="GaussianLoss"), loss_iou=dict(type="SkewIoULoss")),
        dict(loss_bbox=dict(type="PIoULoss")),
        dict(loss_bbox=dict(type="mmdet.SmoothL1Loss")),
    ],
)
def test_no_shape_or_branch_of_the_passes_depends_on_the_data(head, monkeypatch):
    """A fake tensor has no values, so `.item()`, `nonzero` and `if tensor` all raise."""
    monkeypatch.setattr(Training, "fixed_shapes", True)  # as on CUDA
    fast, wrapper = fast_pair(tiny_model(**head))
    step(fast, wrapper, random_items([1, 1]))
    inputs = fast.step.job.inputs(collate(random_items([1, 1]), fast.network.padding))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        losses = fast.step.job.function(compiled=False)(*map(mode.from_tensor, inputs))
        with pytest.raises(RuntimeError):
            losses["loss_bbox"].item()


@pytest.mark.parametrize(
    "head",
    [
        dict(loss_bbox=dict(type="GMIoULoss", variant="centred"), loss_angle=dict(square_focus=2)),
        dict(
            loss_bbox=dict(type="GaussianLoss"), loss_iou=dict(type="SkewIoULoss", penalty="ciou")
        ),
        dict(loss_bbox=dict(type="PIoULoss"), loss_angle=dict(adarsw=True)),
        dict(loss_bbox=dict(type="KFIoULoss", centre_term="mahalanobis")),
        dict(loss_bbox=dict(type="mmdet.SmoothL1Loss")),
        dict(
            angle_coder=dict(_delete_=True, type="CSLAngleCoder"), loss_angle=dict(type="CSLLoss")
        ),
    ],
)
def test_every_loss_replays_as_it_runs(graph_device, head):
    logs = []
    for graph in (True, False):
        cfg = tiny_config()
        cfg.merge_from_dict({"model.bbox_head": head})
        pair = fast_pair(build_model(cfg.model).to(graph_device), graph=graph)
        logs.append([step(*pair, random_items([count, 0], count)) for count in (2, 0, 1, 9)])
        assert pair[0].step.tier is (Tier.CAPTURED if graph else Tier.EAGER)
    torch.testing.assert_close(*logs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("demo", {}),
        ("demo", dict(angle_coder=dict(type="QuarterDCLCoder"), loss_angle=dict(type="DCLLoss"))),
        ("nano", dict(anchor_generator=dict(strides=[8, 16]))),
    ],
)
def test_the_recipe_has_fixed_shapes_and_replays_as_mmengine_runs_it(graph_device, name, head):
    cfg = recipe_config(name=f"gmiou_retinanet_{name}", **{"model.bbox_head": head})
    model, batches = build_model(cfg.model).to(graph_device), BATCHES[:2] + BATCHES[3:4]
    start, plain = flat_state(model), trained_plainly(model, batches=batches)
    fast, wrapper = fast_pair(model)
    train(partial(step, fast, wrapper), wrapper, batches)
    assert fast.step.tier is Tier.CAPTURED
    assert_same_training(start, model, plain, tolerance=0.05)

    inputs = fast.step.job.inputs(collate(random_items([1, 1]), fast.network.padding))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert "loss_angle" in fast.step.job.function(False)(*map(mode.from_tensor, inputs))


def test_the_recipe_is_traced_once_and_in_one_piece(monkeypatch):
    trace = partial(torch.compile, backend="eager", fullgraph=True)
    monkeypatch.setattr("gmiou_mmrotate.fast.training.compile_apart", trace)
    monkeypatch.setattr(Training, "fixed_shapes", True)
    fast, wrapper = fast_pair(build_model(recipe_config().model), compile=True)
    step(fast, wrapper, random_items([3, 1]))
    with torch.compiler.set_stance("fail_on_recompile"):
        step(fast, wrapper, random_items([2, 2]))
    assert fast.step.tier is Tier.COMPILED


def test_the_imitation_refuses_what_a_real_capture_does(monkeypatch):
    imitate_cuda_graphs(monkeypatch)
    for forbidden in (
        torch.Tensor.item,
        torch.nonzero,
        lambda x: x[x > 0],
        lambda x: x.new_tensor([1]),
    ):
        with pytest.raises(RuntimeError, match="cannot be captured"):
            graphs.Recorder().warm_up(forbidden, [torch.ones(1)], strict=True)


def test_images_of_differing_sizes_are_padded_as_mmdet_pads_them():
    model = tiny_model().eval()
    network = FastModel(model, FastSettings()).network
    items = random_items([1], size=(50, 90)) + random_items([1], size=(70, 40))
    seen = []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))

    network(collate(items, network.padding).images)

    expected = model.data_preprocessor(pseudo_collate(items))["inputs"]
    torch.testing.assert_close(seen[0], expected, atol=0.01, rtol=0)


def test_validation_equals_mmdets_and_follows_the_weights(graph_device):
    model = tiny_model().to(graph_device)
    fast = FastModel(model, FastSettings(precision="fp32")).eval()
    for seed in range(5):
        model.bbox_head.retina_cls.weight.data *= 1.5
        ours = fast.val_step(pseudo_collate(random_items([0, 0], seed)))
        with torch.no_grad():
            expected = model.val_step(pseudo_collate(random_items([0, 0], seed)))
        for mine, theirs in zip(ours, expected, strict=True):
            best = [sample.pred_instances[:3] for sample in (mine, theirs)]
            assert len(best[0]) == 3
            torch.testing.assert_close(best[0].scores, best[1].scores)
            torch.testing.assert_close(best[0].bboxes, best[1].bboxes, atol=1e-3, rtol=1e-4)
    assert fast.inference.tier is Tier.CAPTURED


def test_a_weight_with_no_gradient_is_left_alone_as_in_mmengine(graph_device):
    model = tiny_model()
    model.spare = torch.nn.Parameter(torch.ones(1))
    fast, wrapper = fast_pair(model.to(graph_device))
    train(partial(step, fast, wrapper), wrapper)
    assert model.spare == 1 and fast.step.tier is Tier.CAPTURED


def test_float_images_train_as_uint8_ones_do():
    logs = []
    for dtype in (torch.uint8, torch.float32):
        items = random_items([2], size=(50, 90)) + random_items([1], size=(70, 40))
        items = [{**item, "inputs": item["inputs"].to(dtype)} for item in items]
        logs.append(step(*fast_pair(tiny_model()), items))
    torch.testing.assert_close(*logs)


def test_a_hook_can_read_and_change_a_packed_batch():
    fast, wrapper = fast_pair(tiny_model())
    items = random_items([2, 3])
    loader = torch.utils.data.DataLoader(
        items, 2, num_workers=1, collate_fn=partial(collate, padding=fast.network.padding)
    )
    (batch,) = loader
    assert torch.equal(batch["inputs"][1], items[1]["inputs"])
    for sample in batch["data_samples"]:
        sample.gt_instances = sample.gt_instances[:0]

    fast.train_step(batch, wrapper)

    assert fast.unread_log["loss_bbox"] == 0
