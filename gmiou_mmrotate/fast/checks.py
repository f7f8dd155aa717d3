"""How each tier proves itself against the one below it.

Two correct steps in half precision can differ by a tenth of their gradient, and by more on an
untrained network. So the tolerance comes from how far rounding moves the model's own step.
No check leaves a trace in the weights, the buffers or the random state.
"""

import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.logging import MessageHub
from torch import Tensor

from gmiou_mmrotate.fast.graphs import Function, Recorder
from gmiou_mmrotate.fast.job import Evidence, Job
from gmiou_mmrotate.fast.patching import patched

Tolerance = dict[str, float]

# The least tolerances, as shares of the expected value's norm: for the gradient, and for the rest.
_FLOAT32 = 0.05, 1e-3
_HALF = 0.25, 0.01
# Two roundings lie 1.4 times as far from each other as from the truth; the rest is margin.
_NOISE_FACTOR = 3
_HOPELESS_NOISE = 0.25


class Disagreement(Exception):
    """A tier's result is wrong."""


class Inconclusive(Exception):
    """This batch cannot tell a right tier from a wrong one."""


def _distance(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm().clamp(min=1e-20))


def _tolerance(floors: tuple[float, float], one: Evidence, other: Evidence) -> Tolerance:
    return {
        name: max(floors[name != "gradient"], _NOISE_FACTOR * _distance(value, other[name]))
        for name, value in one.items()
    }


def _is_finite(evidence: Evidence) -> bool:
    return all(values.isfinite().all() for values in evidence.values())


def compare(found: Evidence, expected: Evidence, tolerance: Tolerance, other: str) -> None:
    if not _is_finite(expected):
        raise Inconclusive
    for name, values in expected.items():
        if found[name].shape != values.shape:
            raise Disagreement(f"it and {other} give {name} of different sizes")
        if not (distance := _distance(found[name], values)) <= tolerance[name]:
            raise Disagreement(f"it and {other} differ by {distance:.1%} in the {name}")


@contextmanager
def same_random_state(device: torch.device) -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextmanager
def traceless(job: Job) -> Iterator[None]:
    buffers = [(buffer, buffer.clone()) for buffer in job.model.buffers()]
    try:
        with same_random_state(job.network.device):
            yield
    finally:
        for buffer, saved in buffers:
            buffer.data.copy_(saved)


def observe(job: Job, function: Callable[..., Any], *arguments: Any) -> Evidence:
    def run() -> Any:
        with traceless(job):
            return function(*arguments)

    return job.observe(run)


@contextmanager
def _cudnn_without(setting: str) -> Iterator[None]:
    before = getattr(torch.backends.cudnn, setting)
    setattr(torch.backends.cudnn, setting, False)
    try:
        yield
    finally:
        setattr(torch.backends.cudnn, setting, before)


@contextmanager
def _alone() -> Iterator[None]:
    """The ranks check unequally often, so a model that talks to others stays on the plain tier."""

    def refuse(*_: Any, **__: Any) -> None:
        raise Disagreement("the model exchanges values with other ranks")

    calls = ("all_reduce", "all_gather", "all_gather_into_tensor", "all_gather_object", "broadcast")
    with patched((torch.distributed, name, refuse) for name in calls):
        yield


@_cudnn_without("benchmark")  # Its search takes seconds, for shapes that never come again.
@_alone()
def check_eager(job: Job, batch: Any) -> Tolerance:
    """Against the model's own methods in float32. Returns the tolerance for the tiers above."""
    if (sample := job.sample(batch)) is None:
        raise Inconclusive
    try:
        exact = _exact_reference(job, sample)
    except Exception:  # some backbones take one size only
        try:
            exact = _exact_reference(job, sample := batch)
        except Exception as error:  # most likely the plain tier will meet it too
            raise Inconclusive from error
    if not _is_finite(exact):
        raise Inconclusive
    settings, device = job.network.settings, job.network.device
    half, rounded = settings.precision != "fp32", exact
    if half or device.type == "cuda":
        steps = (job.model, "extract_feat"), (job.model.bbox_head, "forward")
        autocast = settings.autocast(device)
        with patched((owner, name, autocast(getattr(owner, name))) for owner, name in steps):
            rounded = observe(job, job.reference, sample)
        noise = (_distance(rounded[name], exact[name]) for name in exact if name != "gradient")
        if not (_is_finite(rounded) and max(noise) < _HOPELESS_NOISE):
            raise Disagreement(f"this model does not work in {settings.precision} here")
    tolerance = _tolerance(_HALF if half else _FLOAT32, rounded, exact)
    found = observe(job, job.function(compiled=False), *job.inputs(sample))
    compare(found, exact, tolerance, "the plain tier")
    return tolerance


def _exact_reference(job: Job, batch: Any) -> Evidence:
    # cuDNN's float32 is by default as coarse as fp16.
    with _cudnn_without("allow_tf32") if job.network.device.type == "cuda" else nullcontext():
        return observe(job, job.reference, batch)


def check_compiled(job: Job, inputs: Sequence[Tensor], tolerance: Tolerance) -> None:
    with traceless(job):
        for found, expected in job.compiled_parts(inputs):
            compare(found, expected, _tolerance(_FLOAT32, expected, expected), "the eager tier")
    expected = observe(job, job.function(compiled=False), *inputs)
    found = observe(job, job.function(compiled=True), *inputs)
    compare(found, expected, tolerance, "the eager tier")


def checked_graph(
    job: Job, recorder: Recorder, function: Function, inputs: Sequence[Tensor]
) -> Function:
    """Capture `function`, and replay it on other inputs and weights, which alone show it stale."""
    others = job.vary(inputs)
    with _other_weights(job.model):
        first = observe(job, recorder.warm_up, function, others, False)
        second = observe(job, recorder.warm_up, partial(_replayable, job, function), others, True)
    with traceless(job):
        replay = recorder.capture(function, inputs)
    with _other_weights(job.model):
        found = observe(job, replay, *others)
    compare(found, second, _tolerance(_FLOAT32, first, second), "an ordinary call")
    return replay


def _replayable(job: Job, function: Function, *inputs: Tensor) -> Any:
    """Call `function`, and raise if it does in Python what a replay would leave out."""

    def draws() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))

    def refuse(*_: Any, **__: Any) -> None:
        raise Disagreement("the model reads the run's progress, which a replay would not do")

    before, drawn = job.snapshot(), draws()
    with patched([(MessageHub.get_current_instance(), "get_info", refuse)]):
        results = function(*inputs)
    if not before.holds():
        raise Disagreement("the model changes its own attributes, which a replay would not do")
    if draws() != drawn:
        raise Disagreement("the model draws random numbers outside torch, which a replay would not")
    return results


@contextmanager
def _other_weights(model: torch.nn.Module) -> Iterator[None]:
    # Kept on the host, where a copy takes no memory from the step.
    saved = [(p.data, p.data.to("cpu", copy=True)) for p in model.parameters()]
    try:
        for weights, _ in saved:
            weights *= 0.97
        yield
    finally:
        for weights, original in saved:
            weights.copy_(original)
