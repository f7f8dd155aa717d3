"""The fast step against MMEngine's own, which is the oracle."""

import copy
import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.optim import OptimWrapper
from torch._subclasses import FakeTensorMode

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast import graphs
from gmiou_mmrotate.fast.batches import collate
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.fast.step import FastModel, TrainStep
from gmiou_mmrotate.models.targets import Targets
from tests.fast.replay import imitate_cuda_graphs
from tests.tiny import SIZE, build_model, random_items, tiny_config, tiny_model

OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.002, momentum=0.9, weight_decay=1e-2),
    # A large eps, or rounding would decide the sign of each step where the gradient is 0.
    "adamw": lambda p: torch.optim.AdamW(p, lr=2e-4, eps=1e-2),
    "unfused": lambda p: torch.optim.RMSprop(p, lr=1e-4, eps=1e-2),
}
FULL, SMALL = (SIZE, SIZE), (64, SIZE)
# Object counts and image sizes, each shape often enough to be captured, and a short last batch.
BATCHES = [
    ([3, 1], FULL),
    ([0, 0], FULL),
    ([2, 5], SMALL),
    ([40, 2], FULL),
    ([1, 1], SMALL),
    ([0, 7], FULL),
    ([4, 0], SMALL),
    ([6, 6], FULL),
    ([2, 3], SMALL),
    ([9, 1], FULL),
    ([2], FULL),
]
CLIP = dict(max_norm=5.0)


@pytest.fixture
def graph_device(device, exact_cuda, monkeypatch):
    """Each device, with graphs: on the CPU, imitated ones."""
    if device == "cpu":
        imitate_cuda_graphs(monkeypatch)
    return device


def fast_pair(model, optimizer="sgd", accumulate=1, **settings):
    fast = FastModel(model, FastSettings(**{"precision": "fp32", **settings})).train()
    scaled = settings.get("precision") == "fp16"
    inner = OPTIMIZERS[optimizer](model.parameters())
    return fast, FusedOptimWrapper(inner, accumulate, dict(CLIP), scaled)


def step(fast, wrapper, items):
    fast.train_step(collate(items, fast.network.padding), wrapper)
    return fast.unread_log


def train(take_step, wrapper, batches=BATCHES):
    wrapper.initialize_count_status(torch.nn.Identity(), 0, len(batches))
    for seed, (counts, size) in enumerate(batches):
        if seed == 7:
            wrapper.param_groups[0]["lr"] *= 0.1
        take_step(random_items(counts, seed, size))


def flat_state(model):
    return torch.cat([t.detach().flatten().double() for t in model.parameters()])


def assert_same_training(start, ours, theirs, tolerance):
    moved = (flat_state(theirs) - start).norm()
    assert moved > 0
    assert (flat_state(ours) - flat_state(theirs)).norm() < tolerance * moved
    for our_buffer, their_buffer in zip(ours.buffers(), theirs.buffers(), strict=True):
        torch.testing.assert_close(our_buffer, their_buffer, rtol=0.1, atol=tolerance)


def train_both(device, optimizer="sgd", accumulate=1, **settings):
    model = tiny_model().to(device)
    plain, start = copy.deepcopy(model).train(), flat_state(model)
    plain_wrapper = OptimWrapper(OPTIMIZERS[optimizer](plain.parameters()), accumulate, dict(CLIP))
    train(lambda items: plain.train_step(pseudo_collate(items), plain_wrapper), plain_wrapper)
    fast, wrapper = fast_pair(model, optimizer, accumulate, **settings)
    train(lambda items: step(fast, wrapper, items), wrapper)
    if fast.network.settings.graph:
        assert len(fast.step.passes) == min(2, graphs.MAX_GRAPHS)
    return start, model, plain


@pytest.mark.parametrize(
    ("optimizer", "accumulate"), [("sgd", 1), ("sgd", 3), ("adamw", 1), ("unfused", 1)]
)
def test_weights_match_mmengines_step(graph_device, optimizer, accumulate):
    assert_same_training(*train_both(graph_device, optimizer, accumulate), tolerance=0.01)


def test_compiled_weights_match_mmengines_step(graph_device, monkeypatch):
    if graph_device == "cpu":
        # Traced as on CUDA, and in one piece, but without the minutes of building C++.
        trace = partial(torch.compile, backend="aot_eager", fullgraph=True)
        monkeypatch.setattr(torch, "compile", trace)
        monkeypatch.setattr(FastSettings, "on", lambda self, device: replace(self, graph=False))
    assert_same_training(*train_both(graph_device, compile=True), tolerance=0.01)


def test_shapes_beyond_the_last_graph_train_eagerly(graph_device, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 1)
    assert_same_training(*train_both(graph_device), tolerance=0.01)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_captured_mixed_precision_matches_the_eager_step(graph_device, precision):
    models = [tiny_model().to(graph_device) for _ in range(2)]
    start = flat_state(models[0])
    for model, graph in zip(models, (True, False), strict=True):
        fast, wrapper = fast_pair(model, precision=precision, graph=graph)
        fast.step = TrainStep(fast.network, wrapper)
        fast.step.fixed_shapes = True  # half precision would magnify the order of a sum
        train(lambda items, pair=(fast, wrapper): step(*pair, items), wrapper)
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
def test_no_shape_or_branch_of_the_passes_depends_on_the_data(head):
    """A fake tensor has no values, so `.item()`, `nonzero` and `if tensor` all raise."""
    fast, wrapper = fast_pair(tiny_model(**head))
    step(fast, wrapper, random_items([1, 1]))
    fast.step.fixed_shapes = True  # as on CUDA
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        images = torch.empty(2, 3, *FULL, dtype=torch.uint8)
        anchors = mode.from_tensor(fast.network.anchors(images))
        targets = Targets(torch.empty(2, len(anchors), 5), torch.empty(2, len(anchors)).long())
        names, values = fast.step.passes(images, anchors, *targets)
        with pytest.raises(RuntimeError):
            values[0].item()
    assert values.shape == (len(names),) and "loss_bbox" in names


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_an_overflow_skips_the_update_and_halves_the_scale(device, optimizer):
    layer = torch.nn.Conv2d(2, 2, 3).to(device)
    wrapper = FusedOptimWrapper(OPTIMIZERS[optimizer](layer.parameters()), scale_loss=True)
    twin = copy.deepcopy(layer)
    start, scale = flat_state(layer), wrapper.loss_scale.item()

    wrapper.add_gradients([torch.full_like(p, math.inf) for p in layer.parameters()])
    wrapper.finish_iteration()
    assert torch.equal(flat_state(layer), start)
    assert wrapper.loss_scale == scale / 2

    wrapper.add_gradients([torch.full_like(p, scale / 2) for p in layer.parameters()])
    wrapper.finish_iteration()
    for parameter in twin.parameters():
        parameter.grad = torch.ones_like(parameter)
    OPTIMIZERS[optimizer](twin.parameters()).step()
    torch.testing.assert_close(flat_state(layer), flat_state(twin), atol=1e-7, rtol=0)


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
    torch.testing.assert_close(*logs, rtol=1e-3, atol=1e-5)


def test_the_imitation_refuses_what_a_real_capture_does(monkeypatch):
    imitate_cuda_graphs(monkeypatch)
    for forbidden in (
        torch.Tensor.item,
        torch.nonzero,
        lambda x: x[x > 0],
        lambda x: x.new_tensor([1]),
    ):
        graphed = graphs.Graphed(forbidden)
        with pytest.raises(AssertionError, match="cannot be captured"):
            for _ in range(3):
                graphed(torch.ones(1))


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


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("model.backbone.with_cp", True, "with_cp"),
        ("model.backbone.norm_cfg", dict(type="SyncBN"), "SyncBN"),
        ("model.bbox_head.loss_bbox", dict(type="KFLoss"), "KFLoss"),
        ("model.bbox_head.anchor_generator.strides", [4, 8, 16], "strides"),
    ],
)
def test_what_the_fast_path_cannot_do_is_refused_by_name(setting, value, named):
    with pytest.raises(GmiouError, match=named):
        step(*fast_pair(build_model(tiny_config(**{setting: value}).model)), random_items([1, 1]))


def test_a_weight_with_no_gradient_is_named():
    model = tiny_model()
    model.spare = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(GmiouError, match="spare gets no gradient"):
        step(*fast_pair(model), random_items([1, 1]))
