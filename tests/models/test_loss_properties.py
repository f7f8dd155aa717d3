"""What holds for every rotated-box loss."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from gmiou_mmrotate.functional import skew_iou
from tests.functional.oracles import boxes, random_pairs, swap_sides
from tests.models.loss_family import FAMILY, build, each_of, every_kind, every_loss

DEGENERATE = [
    [0, 0, 40, 10, 0.5],
    [0, 0, 1000, 0.1, 0.7],
    [0, 0, 2000, 0.25, 0.8],
    [0, 0, 100, 0, math.pi / 4],
    [3, 1, 0, 100, 0],
    [0, 0, 0, 0, 0],
    [5, 5, 0, 0, 1],
    [0.5, 0.5, 0.04, 0.01, 0.5],
    [0, 0, 1e-6, 1e-7, 0.2],
    [6e4, -6e4, 6e4, 3, 100],
]


def rows(config, pred, target):
    return build(config)(pred, target, reduction_override="none")


def assert_finite_with_gradients(config, pred, target):
    pred, target = pred.clone().requires_grad_(), target.clone().requires_grad_()
    losses = rows(config, pred, target)
    losses.sum().backward()
    assert losses.dtype == torch.float32
    assert losses.isfinite().all() and pred.grad.isfinite().all() and target.grad.isfinite().all()


@each_of([config for config in FAMILY if config.get("penalty") != "ciou"])
def test_gradcheck(config):
    pair = [box.requires_grad_() for box in random_pairs(5)]
    assert torch.autograd.gradcheck(build(config), pair)


@every_loss
@pytest.mark.parametrize("jitter", [0.003, 0.1, 1])
def test_a_perfect_match_is_least(config, jitter):
    pred, target = random_pairs(500, jitter=jitter)
    least = rows(config, target, target)
    assert (rows(config, pred, target) > least).all()
    assert least.max() - least.min() < 1e-6


@every_loss
def test_naming_moving_turning_and_scaling_change_nothing(config):
    pred, target = random_pairs(200)
    expected = rows(config, pred, target)
    assert_close(rows(config, swap_sides(pred), target), expected)
    assert_close(rows(config, pred, swap_sides(target)), expected)

    def moved(box, scale):
        centre = torch.view_as_complex(box[:, :2].contiguous()) * complex(0.6, 0.8) + 70
        lengths = torch.cat((torch.view_as_real(centre), box[:, 2:4]), dim=1)
        return torch.cat((scale * lengths, box[:, 4:] + math.atan2(0.8, 0.6)), dim=1)

    for scale in (1e-15, 1e-3, 1, 1e15):
        pair = moved(pred, scale), moved(target, scale)
        assert_close(rows(config, *pair), expected)
        assert_close(
            rows(config, *(b.float() for b in pair)), expected.float(), atol=2e-4, rtol=1e-3
        )


@every_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_degenerate_boxes_stay_finite(config, dtype, device):
    pairs = boxes(*itertools.product(DEGENERATE, repeat=2), dtype=dtype).to(device)
    assert_finite_with_gradients(config, *pairs.unbind(1))


LENGTH = st.just(0.0) | st.floats(-9, 9).map(lambda power: 10**power)
PLACE = LENGTH | LENGTH.map(lambda length: -length)
BOX = st.tuples(PLACE, PLACE, LENGTH, LENGTH, st.floats(-7, 7))


@settings(max_examples=20)
@given(st.lists(BOX, min_size=4, max_size=8))
def test_any_boxes_stay_finite(drawn):
    pairs = boxes(*itertools.product(drawn, repeat=2), dtype=torch.float32)
    for config in FAMILY:
        assert_finite_with_gradients(config, *pairs.unbind(1))


@every_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(config, dtype, device):
    pred, target = (box.to(device, dtype) for box in random_pairs(50))
    with torch.autocast(device, dtype):
        found = rows(config, pred, target)
    assert_close(found, rows(config, pred.float(), target.float()))


@every_loss
def test_empty_input_gives_zero_and_keeps_the_graph(config):
    pred = torch.zeros(0, 5, requires_grad=True)
    for options in ({}, dict(weight=torch.zeros(0, 5), avg_factor=0)):
        loss = build(config)(pred, torch.zeros(0, 5), **options)
        assert loss.item() == 0
        assert torch.autograd.grad(loss, pred)[0].shape == (0, 5)


@every_loss
@pytest.mark.parametrize("junk", [math.nan, math.inf, 0, -1e30])
def test_a_row_of_weight_zero_adds_exactly_nothing(config, junk):
    pred, target = (box.float() for box in random_pairs(4))
    clean = rows(config, pred, target)
    pred[1] = target[1:3] = junk
    pred.requires_grad_()
    weight = torch.tensor([1.0, 0, 0, 1])
    losses = build(config)(pred, target, weight, reduction_override="none")
    assert losses.equal(clean * weight)
    both = build(config)(pred, target, weight, pred_decode=pred, targets_decode=target)
    (gradient,) = torch.autograd.grad(losses.sum() + both, pred)
    assert gradient.isfinite().all() and not gradient[1:3].any()


@every_loss
def test_plain_pytorch_fits_boxes(config):
    start, target = (box.float() for box in random_pairs(32))
    loss, offsets = build(config), torch.zeros(32, 5, requires_grad=True)
    optimiser = torch.optim.Adam([offsets], lr=0.03, betas=(0.7, 0.9))
    for _ in range(50):
        shift, growth, turn = offsets.split([2, 2, 1], dim=1)
        pred = start + torch.cat((10 * shift, start[:, 2:4] * growth.expm1(), turn), dim=1)
        optimiser.zero_grad()
        loss(pred, target).backward()
        optimiser.step()
    assert skew_iou(start, target).mean() < 0.45 and skew_iou(pred, target).mean() > 0.85


def as_the_head_calls(loss, offsets, goal, weight, count, pred, target):
    terms = loss.terms(offsets, goal, weight, count, pred_decode=pred, targets_decode=target)
    return sum(terms.values())


@every_loss
def test_no_value_reaches_the_host(config):
    loss = build(config)
    with FakeTensorMode():
        pred, target, weight = torch.ones(9, 5, requires_grad=True), torch.ones(9, 5), torch.ones(9)
        loss(pred, target, weight).backward()
        as_the_head_calls(loss, pred, target, weight, weight.sum(), pred, target).backward()
    assert pred.grad.shape == (9, 5)


@every_kind
def test_compiles_as_one_graph(config, device):
    torch._dynamo.reset()
    pred, target = (box.to(device, torch.float32) for box in random_pairs(9))
    weight = torch.arange(9.0, device=device)
    loss = build(config)

    def total(pred):
        if config != FAMILY[0]:
            return loss(pred, target, weight)
        encoded = as_the_head_calls(loss, pred, target, weight, weight.sum(), pred, target)
        return encoded + loss(pred.half(), target, weight)

    found = torch.compile(total, fullgraph=True, backend="aot_eager")(pred.requires_grad_())
    expected = total(pred)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(value, pred) for value in (found, expected)))


@pytest.mark.cuda
@every_loss
def test_a_cuda_graph_replays_it_on_new_boxes(config):
    pred, target = (box.float().cuda() for box in random_pairs(64))
    pred.requires_grad_()

    def step(loss):
        value = loss(pred, target, torch.ones_like(target))
        return value.detach(), *torch.autograd.grad(value, pred)

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(build(config))
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step(build(config))
    pred.detach().copy_(random_pairs(64, jitter=0.1)[0])
    graph.replay()
    assert_close(replayed, step(build(config)))
