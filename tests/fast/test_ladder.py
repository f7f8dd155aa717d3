"""Each tier is made to fail, and the run must end with the weights of the tier below."""

import math
from functools import partial
from itertools import count

import pytest
import torch
from mmengine.dataset import pseudo_collate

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
from tests.fast.descent import BATCHES, CAPTURE, assert_fell, run
from tests.fast.steps import (
    assert_same_training,
    fast_pair,
    flat_state,
    step,
    train,
    trained_plainly,
)
from tests.tiny import build_model, random_items, tiny_config, tiny_model

NETWORK = Network.__call__
pytestmark = pytest.mark.usefixtures("compiler")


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
