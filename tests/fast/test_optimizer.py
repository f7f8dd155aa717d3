import copy
import math

import pytest
import torch
from mmengine.optim import LinearLR

from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from tests.fast.steps import OPTIMIZERS, flat_state


def in_fp16(device, optimizer="sgd"):
    layer = torch.nn.Conv2d(2, 2, 3).to(device)
    return layer, FusedOptimWrapper(OPTIMIZERS[optimizer](layer.parameters()), precision="fp16")


def update(wrapper, gradient, loss=1.0):
    gradients = {p: torch.full_like(p, gradient) for p in wrapper.trainable()}
    wrapper.store(wrapper.loss_scale.new_tensor(loss), gradients)
    return wrapper.finish_iteration()


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_an_overflow_skips_the_update_and_halves_the_scale(device, optimizer):
    layer, wrapper = in_fp16(device, optimizer)
    twin, start, scale = copy.deepcopy(layer), flat_state(layer), wrapper.loss_scale.item()

    assert update(wrapper, math.inf)["loss_scale"] == scale / 2
    assert torch.equal(flat_state(layer), start)

    update(wrapper, scale / 2)
    for parameter in twin.parameters():
        parameter.grad = torch.ones_like(parameter)
    OPTIMIZERS[optimizer](twin.parameters()).step()
    torch.testing.assert_close(flat_state(layer), flat_state(twin), atol=1e-7, rtol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_groups_of_equal_settings_are_updated_as_one(device, optimizer):
    def build():
        weights = [torch.nn.Parameter(torch.ones(3, device=device)) for _ in range(4)]
        groups = [dict(params=[each], lr=0.1 + index % 2) for index, each in enumerate(weights)]
        return weights, OPTIMIZERS[optimizer](groups)

    (found, inner), (expected, plain), sizes = build(), build(), []
    inner.register_step_pre_hook(lambda *_: sizes.append(len(inner.param_groups)))
    wrapper = FusedOptimWrapper(inner)
    for _ in range(2):
        update(wrapper, 0.5)
        for weight in expected:
            weight.grad = torch.full_like(weight, 0.5)
        plain.step()
        inner.param_groups[3]["lr"] = plain.param_groups[3]["lr"] = 0.01
    assert sizes == [2, 3] and len(inner.param_groups) == 4
    torch.testing.assert_close(found, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_scheduler_sees_the_update_and_does_not_warn(device, optimizer):
    _, wrapper = in_fp16(device, optimizer)
    scheduler = LinearLR(wrapper, start_factor=0.5, end=2, by_epoch=False)
    start = wrapper.param_groups[0]["lr"]
    update(wrapper, 1.0)
    scheduler.step()
    assert wrapper.param_groups[0]["lr"] == pytest.approx(2 * start)


def test_bad_batches_leave_the_scale_alone_and_overflows_stop_at_a_floor(device):
    layer, wrapper = in_fp16(device)
    start, scale = flat_state(layer), wrapper.loss_scale.item()
    for _ in range(20):
        update(wrapper, math.nan, loss=math.nan)
    assert wrapper.loss_scale == scale
    for _ in range(20):
        update(wrapper, math.inf)
    assert wrapper.loss_scale == 1 and torch.equal(flat_state(layer), start)


@pytest.mark.parametrize(("precision", "width"), [("bf16", 2), ("fp16", 2), ("fp32", 4)])
def test_the_ranks_exchange_gradients_once_in_the_steps_precision(monkeypatch, precision, width):
    sent = []
    monkeypatch.setattr("gmiou_mmrotate.fast.optimizer.get_world_size", lambda: 4)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda part: sent.append(part.mul_(4)))
    weight = torch.nn.Parameter(torch.zeros(100))
    wrapper = FusedOptimWrapper(torch.optim.SGD([weight], lr=1.0), 2, precision=precision)

    # In fp16 the ranks' sum would overflow, and their mean does not.
    for gradient in (3, 7):
        update(wrapper, gradient * wrapper.loss_scale.item())

    assert [part.element_size() for part in sent] == [width]
    torch.testing.assert_close(weight.detach(), torch.full_like(weight, -5))
