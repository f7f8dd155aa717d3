"""Each tier is made to fail, and the run must end with the weights of the tier below."""

import math
import random
from functools import partial
from itertools import count

import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.logging import MessageHub

from gmiou_mmrotate import GMIoULoss
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast import graphs, ladder
from gmiou_mmrotate.fast.batches import collate
from gmiou_mmrotate.fast.ladder import Tier
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.network import Network
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.fast.training import Training
from tests.fast.steps import (
    FULL,
    assert_same_training,
    fast_pair,
    flat_state,
    step,
    train,
    trained_plainly,
)
from tests.tiny import build_model, random_items, tiny_config, tiny_model

BATCHES = [([3, 1], FULL), ([2, 5], FULL), ([0, 7], FULL), ([4, 4], FULL), ([2], FULL)]
CAPTURE, NETWORK = graphs.Recorder.capture, Network.__call__


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    """Stands for torch.compile, whose real work test_step.py covers. It starts out faultless."""

    def use(transform):
        monkeypatch.setattr(torch, "compile", lambda function, **options: transform(function))

    use(lambda function: function)
    return use


def run(device, model=None, batches=BATCHES, hook=None, **settings):
    model = (model or tiny_model()).to(device)
    fast, wrapper = fast_pair(model, **settings)
    train(partial(step, fast, wrapper), wrapper, batches, partial(hook, model) if hook else int)
    return fast


def fail(error):
    def raising(*args):
        raise error

    return raising


def failing_later(function, calls, error):
    counter = count()
    return lambda *args: function(*args) if next(counter) < calls else fail(error)()


def only(name, transform):
    return lambda function: transform(function) if function.__name__ == name else function


def each_output(change):
    def transform(function):
        def changed(*args):
            results = function(*args)
            if isinstance(results, dict):
                return {name: change(value) for name, value in results.items()}
            return type(results)(*map(change, results))

        return changed

    return transform


class FailsBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, rows: rows.clone())
    backward = staticmethod(fail(RuntimeError("backward does not compile")))


def frozen_inputs(recorder, function, inputs):
    replay, first = CAPTURE(recorder, function, inputs), [each.clone() for each in inputs]
    return lambda *_: replay(*first)


def frozen_targets(recorder, function, inputs):
    replay, first = CAPTURE(recorder, function, inputs), [each.clone() for each in inputs]
    return lambda images, *_: replay(images, *first[1:])


def frozen_weights(model):
    def capture(recorder, function, inputs):
        replay, old = CAPTURE(recorder, function, inputs), [p.clone() for p in model.parameters()]

        def swap():
            for parameter, other in zip(model.parameters(), old, strict=True):
                held = parameter.detach().clone()
                parameter.data.copy_(other)
                other.data.copy_(held)

        return lambda *inputs: (swap(), replay(*inputs), swap())[1]

    return capture


OOM = torch.cuda.OutOfMemoryError("CUDA out of memory")
COMPILE_FAULTS = {
    "no compiler": (lambda _: fail(RuntimeError("no C compiler")), "no C compiler"),
    "backward": (only("_outputs", each_output(FailsBackward.apply)), "backward does not"),
    "memory": (lambda _: fail(OOM), "out of memory"),
    "in mid-run": (only("_outputs", lambda f: failing_later(f, 1, OSError("gone"))), "gone"),
    "loss": (only("_losses", each_output(lambda value: 1.01 * value)), "in the losses"),
    "network": (only("_outputs", each_output(lambda rows: rows.flip(1))), "in the"),
    "gradient": (only("_outputs", each_output(lambda x: 2 * x - x.detach())), "in the gradient"),
    "NaN": (only("_outputs", each_output(lambda rows: rows * math.nan)), "nan"),
}


def assert_fell(fast, warned, tiers, reason, expected):
    (warning,) = warned
    assert f"from the {tiers[0].value} tier to the {tiers[1].value} one" in warning
    assert reason in warning
    assert fast.step.tier is tiers[1]
    moved = flat_state(expected).cpu() - flat_state(tiny_model())
    assert (flat_state(fast.module) - flat_state(expected)).norm() < 1e-3 * moved.norm()


@pytest.mark.parametrize("fault", COMPILE_FAULTS)
def test_a_faulty_compilation_gives_way_to_the_captured_tier(graph_device, compiler, warned, fault):
    transform, reason = COMPILE_FAULTS[fault]
    compiler(transform)
    fast = run(graph_device, compile=True)
    tiers = Tier.COMPILED_AND_CAPTURED, Tier.CAPTURED
    assert_fell(fast, warned, tiers, reason, run(graph_device).module)


def test_on_the_cpu_a_faulty_compilation_gives_way_to_the_eager_tier(compiler, warned):
    compiler(COMPILE_FAULTS["gradient"][0])
    fast = run("cpu", compile=True)
    assert_fell(fast, warned, (Tier.COMPILED, Tier.EAGER), "gradient", run("cpu").module)


@pytest.mark.parametrize(
    "fault", ["raises", "memory", "in mid-run", "inputs", "targets", "weights"]
)
def test_a_faulty_graph_gives_way_to_the_eager_tier(graph_device, monkeypatch, warned, fault):
    model = tiny_model()
    capture, reason = {
        "raises": (fail(RuntimeError("capture failed")), "capture failed"),
        "memory": (fail(OOM), "out of memory"),
        "in mid-run": (lambda *args: failing_later(CAPTURE(*args), 3, OSError("lost")), "lost"),
        "inputs": (frozen_inputs, "an ordinary call differ"),
        "targets": (frozen_targets, "an ordinary call differ"),
        "weights": (frozen_weights(model), "an ordinary call differ"),
    }[fault]
    monkeypatch.setattr(graphs.Recorder, "capture", capture)
    fast = run(graph_device, model)
    expected = run(graph_device, graph=False).module
    assert_fell(fast, warned, (Tier.CAPTURED, Tier.EAGER), reason, expected)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (fail(RuntimeError("no such kernel")), "no such kernel"),
        (lambda self, images: NETWORK(self, images.flip(1)), "the plain tier differ"),
    ],
)
def test_a_faulty_eager_tier_takes_those_above_with_it(
    graph_device, monkeypatch, warned, fault, reason
):
    monkeypatch.setattr(Network, "__call__", fault)
    fast = run(graph_device, compile=True)
    expected = trained_plainly(tiny_model().to(graph_device), batches=BATCHES)
    assert_fell(fast, warned, (Tier.COMPILED_AND_CAPTURED, Tier.PLAIN), reason, expected)


def test_half_precision_that_gives_nan_goes_to_the_plain_tier(warned):
    model = tiny_model()
    model.neck.fpn_convs[0].register_forward_hook(
        lambda _, inputs, output: output if output.dtype == torch.float32 else output * math.nan
    )
    fast = run("cpu", model, precision="bf16")
    expected = trained_plainly(tiny_model(), batches=BATCHES)
    assert_fell(fast, warned, (Tier.EAGER, Tier.PLAIN), "does not work in bf16", expected)


def test_maps_that_do_not_follow_the_strides_go_to_the_plain_tier(warned):
    cfg = tiny_config(**{"model.bbox_head.anchor_generator.strides": [4, 8, 16]})
    assert run("cpu", build_model(cfg.model)).step.tier is Tier.PLAIN
    assert "strides" in warned[0]


def test_no_memory_even_for_the_plain_tier_gives_one_line(monkeypatch):
    model = tiny_model()
    monkeypatch.setattr(model.backbone, "forward", fail(OOM))
    with pytest.raises(GmiouError, match="smaller batch"):
        run("cpu", model)


def test_a_short_last_batch_that_has_no_room_beside_the_graph_gets_its_memory(
    graph_device, monkeypatch, warned
):
    fast, wrapper = fast_pair(tiny_model().to(graph_device))

    def short_of_memory(network, images):
        return fail(OOM)() if len(images) == 1 and fast.step.graphs else NETWORK(network, images)

    monkeypatch.setattr(Network, "__call__", short_of_memory)
    batches = [*BATCHES, BATCHES[0]]
    train(partial(step, fast, wrapper), wrapper, batches)

    assert not warned and fast.step.tier is Tier.CAPTURED and len(fast.step.graphs) == 1
    plain = trained_plainly(tiny_model().to(graph_device), batches=batches)
    assert_same_training(flat_state(tiny_model().to(graph_device)), fast.module, plain, 0.01)


def test_training_and_validation_never_hold_graphs_together(graph_device):
    fast, wrapper = fast_pair(tiny_model().to(graph_device))
    for _ in range(2):
        step(fast.train(), wrapper, random_items([1, 2]))
        assert fast.step.graphs and not fast.inference.graphs
        fast.eval().val_step(pseudo_collate(random_items([0])))
        assert fast.inference.graphs and not fast.step.graphs


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_right_tier_that_rounds_elsewhere_is_kept(
    graph_device, compiler, warned, precision, seed
):
    model = build_model(tiny_config().model, seed)

    def rounding_elsewhere(function):
        def nudge(layer, inputs, output):
            # Within half a unit of bf16's last place, as a fused kernel's result would be.
            return output.float().mul(1 + 2**-8 * output.detach().mul(1e3).sin()).to(output.dtype)

        def rounded(*args):
            convs = [m for m in model.modules() if isinstance(m, torch.nn.Conv2d)]
            hooks = [conv.register_forward_hook(nudge) for conv in convs]
            results = function(*args)
            for hook in hooks:
                hook.remove()
            return results

        return rounded

    compiler(only("_outputs", rounding_elsewhere) if precision == "bf16" else lambda f: f)
    fast, wrapper = fast_pair(model.to(graph_device), precision=precision, compile=True)
    step(fast, wrapper, random_items([3, 1, 0, 9], seed))
    fast.eval().val_step(pseudo_collate(random_items([0], seed)))
    assert not warned
    assert fast.step.tier is fast.inference.tier is Tier.COMPILED_AND_CAPTURED


@pytest.mark.parametrize("fault", ["gradient", "network"])
def test_a_wrong_tier_is_still_caught_in_bf16(compiler, warned, fault):
    compiler(COMPILE_FAULTS[fault][0])
    assert run("cpu", batches=BATCHES[:1], precision="bf16", compile=True).step.tier is Tier.EAGER


def test_the_checks_leave_no_trace(graph_device, monkeypatch, warned):
    model = tiny_model().to(graph_device)
    model.neck.fpn_convs[0].register_forward_hook(
        lambda *call: torch.nn.functional.dropout(call[2], 0.1)
    )
    fast, wrapper = fast_pair(model, precision="fp16", compile=True, accumulate=2)
    monkeypatch.setattr(FusedOptimWrapper, "finish_iteration", lambda _: {})
    generator = torch.cuda if graph_device == "cuda" else torch

    def state():
        tensors = *model.state_dict().values(), wrapper.loss_scale, generator.get_rng_state()
        return [tensor.clone() for tensor in tensors]

    before, last = state(), []
    # The step itself comes last, so the state just before it is what the checks left.
    graph = ladder.Ladder._graph
    monkeypatch.setattr(
        ladder.Ladder, "_graph", lambda *args: (graph(*args), last.append(state()))[0]
    )
    step(fast, wrapper, random_items([3, 1]))

    assert not warned
    torch.testing.assert_close(last[0], before, rtol=0, atol=0)


def test_a_batch_that_shows_nothing_puts_the_check_off(monkeypatch, warned):
    monkeypatch.setattr(Network, "__call__", lambda self, images: NETWORK(self, images.flip(1)))
    fast, wrapper = fast_pair(tiny_model())
    step(fast, wrapper, random_items([0, 0]))
    assert not warned
    step(fast, wrapper, random_items([1, 0]))
    assert fast.step.tier is Tier.PLAIN


def test_a_check_that_cannot_run_says_so(monkeypatch, warned):
    monkeypatch.setattr(Training, "reference", fail(RuntimeError("no reference")))
    assert run("cpu", batches=BATCHES[:2]).step.tier is Tier.PLAIN
    assert len(warned) == 1 and "cannot be checked: RuntimeError: no reference" in warned[0]


def test_a_loss_that_talks_to_other_ranks_does_so_once_a_step(monkeypatch, warned):
    class Averaged(GMIoULoss):
        def forward(self, *args, avg_factor, **kwargs):
            torch.distributed.all_reduce(avg_factor)
            return super().forward(*args, avg_factor=avg_factor, **kwargs)

    sent = []
    monkeypatch.setattr(torch.distributed, "all_reduce", sent.append)
    fast = run("cpu", tiny_model(loss_bbox=dict(type=Averaged)), BATCHES[:2])
    assert len(sent) == 2 and fast.step.tier is Tier.PLAIN and "other ranks" in warned[0]


def test_the_check_looks_at_objects_far_from_the_corner():
    fast, wrapper = fast_pair(tiny_model())
    (item,) = random_items([1], size=(64, 1600))
    box = item["data_samples"].gt_instances.bboxes.tensor
    box[0, 0] = 1500
    job = Training(fast.network, wrapper)
    sample = job.sample(collate([item], fast.network.padding))
    assert sample.images.shape == (1, 3, 64, 512) and box[0, 0] == 1500
    assert torch.equal(sample.images[0], item["inputs"][..., -512:])
    assert sample.objects[0][0, 0] == 1500 - (1600 - 512)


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


@pytest.mark.parametrize(
    ("fault", "tier"),
    [("compile", Tier.CAPTURED), ("stale", Tier.EAGER), ("network", Tier.PLAIN)],
)
def test_inference_descends_the_same_ladder(
    graph_device, compiler, monkeypatch, warned, fault, tier
):
    model = tiny_model().to(graph_device).eval()
    model.bbox_head.retina_cls.weight.data *= 8
    if fault == "compile":
        compiler(lambda function: lambda images: function(images // 2))
    elif fault == "stale":
        monkeypatch.setattr(graphs.Recorder, "capture", frozen_inputs)
    else:
        monkeypatch.setattr(Network, "__call__", lambda self, x: NETWORK(self, x.flip(1)))
    fast = FastModel(model, FastSettings("fp32", compile=fault == "compile"))
    for seed in range(2):
        (found,) = fast.test_step(pseudo_collate(random_items([0], seed)))
        with torch.no_grad():
            (expected,) = model.test_step(pseudo_collate(random_items([0], seed)))
        assert len(expected.pred_instances) > 3
        torch.testing.assert_close(found.pred_instances.scores, expected.pred_instances.scores)
    assert fast.inference.tier is tier and len(warned) == 1
