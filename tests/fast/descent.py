"""A short run on the ladder, and the check that it fell to a tier and lost nothing."""

from functools import partial

from gmiou_mmrotate.fast import graphs
from tests.fast.steps import FULL, fast_pair, flat_state, step, train
from tests.tiny import tiny_model

BATCHES = [([3, 1], FULL), ([2, 5], FULL), ([0, 7], FULL), ([4, 4], FULL), ([2], FULL)]
CAPTURE = graphs.Recorder.capture


def run(device, model=None, batches=BATCHES, hook=None, **settings):
    model = (model or tiny_model()).to(device)
    fast, wrapper = fast_pair(model, **settings)
    train(partial(step, fast, wrapper), wrapper, batches, partial(hook, model) if hook else int)
    return fast


def assert_fell(fast, warned, tiers, reason, expected):
    (warning,) = warned
    assert f"from the {tiers[0].value} tier to the {tiers[1].value} one" in warning
    assert reason in warning
    assert fast.step.tier is tiers[1]
    moved = flat_state(expected).cpu() - flat_state(tiny_model())
    assert (flat_state(fast.module) - flat_state(expected)).norm() < 1e-3 * moved.norm()
