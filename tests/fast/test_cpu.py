import multiprocessing
import platform

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.dataset import pseudo_collate
from torch import nn
from torch.nn.functional import conv2d

from gmiou_mmrotate.fast.cpu import host, winograd
from gmiou_mmrotate.fast.cpu.convolutions import find_pairs, quicker_forwards
from gmiou_mmrotate.fast.ladder import Tier
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.patching import patched
from gmiou_mmrotate.fast.settings import FastSettings
from tests.fast.steps import fast_pair, step
from tests.tiny import SIZE, build_model, random_items, tiny_config, tiny_model


def assert_near(found, expected):
    assert (found - expected).norm() <= 2e-5 * expected.norm()


@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 13), st.integers(1, 13), st.booleans())
def test_winograd_equals_the_direct_convolution(count, channels, height, width, biased):
    torch.manual_seed(0)
    shapes = [(count, channels, height, width), (4, channels, 3, 3), (4,)][: 2 + biased]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    found = winograd.convolve(*tensors, *[None] * (not biased))
    found += 1  # as a residual block does
    expected = conv2d(*(t.double() for t in tensors), padding=1) + 1
    assert_near(found, expected)
    pull = torch.randn_like(found)
    gradients = (torch.autograd.grad((y * pull).sum(), tensors) for y in (found, expected))
    for pair in zip(*gradients, strict=True):
        assert_near(*pair)


class Branches(nn.Module):
    """Only the first convolution feeds a batch norm and nothing else."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(5))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(6))
        for norm in self.norms:
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data.uniform_(0.5, 2)

    def forward(self, x):
        convs, norms = self.convs, self.norms
        x = norms[0](convs[0](x)).relu_()
        also_added, also_returned = convs[1](x), convs[2](x)
        changed = norms[3](convs[3](x).relu_())
        shared = norms[4](convs[4](x)) + norms[5](convs[4](-x))
        return norms[1](also_added) + also_added + changed + shared + norms[2](
            also_returned
        ), also_returned


@pytest.mark.parametrize("frozen", [True, False])
def test_folding_changes_no_value_and_no_gradient(frozen):
    model, x = Branches().eval(), torch.randn(2, 3, 8, 8)
    pairs = find_pairs(model, lambda: model(x))
    assert pairs == {model.convs[0]: model.norms[0]}
    model.train(not frozen)

    def results():
        outputs = torch.cat(model(x))
        gradients = torch.autograd.grad(outputs.sin().sum(), list(model.parameters()))
        return outputs, torch.cat([each.flatten() for each in gradients])

    patches = list(quicker_forwards(model, pairs, in_float32=True, made={}))
    with patched(patches):
        found = results()
    assert any(owner is model.norms[0] for owner, *_ in patches) == frozen
    assert not any("forward" in vars(module) for module in model.modules())
    for pair in zip(found, results(), strict=True):
        assert_near(*pair)


def test_a_hook_on_a_convolution_sees_its_own_output():
    model, x, seen = Branches().eval(), torch.randn(1, 3, 8, 8), []
    pairs = find_pairs(model, lambda: model(x))
    model.convs[0].register_forward_hook(lambda *call: seen.append(call[2]))
    with patched(quicker_forwards(model, pairs, in_float32=True, made={})):
        model(x)
    model(x)
    assert torch.equal(*seen)


def test_a_resnet_with_frozen_norms_trains_with_none_and_passes_its_check(monkeypatch):
    monkeypatch.setattr(winograd, "_LEAST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_LEAST_IN_TRAINING", 1)
    monkeypatch.setattr(winograd, "_LEAST_PIXELS", 1)
    pair = fast_pair(build_model(tiny_config(**{"model.backbone.norm_eval": True}).model))
    step(*pair, random_items([2, 1]))
    with torch.profiler.profile() as profile:
        step(*pair, random_items([2, 1]))
    names = {event.name for event in profile.events()}
    assert pair[0].step.tier is Tier.EAGER
    assert "aten::bmm" in names and "aten::batch_norm" not in names


@pytest.mark.parametrize(
    ("native", "cap", "precision"),
    [(True, "DEFAULT", "bf16"), (False, "DEFAULT", "fp32"), (True, "AVX2", "fp32")],
)
def test_the_cpu_takes_bf16_where_it_has_it(monkeypatch, native, cap, precision):
    monkeypatch.setattr(host.torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert FastSettings().on(torch.device("cpu")).precision == precision


def test_a_large_batch_is_detected_in_parts_with_the_same_result(monkeypatch):
    fast, found = FastModel(tiny_model().eval(), FastSettings("fp32")), []
    for pixels in (10**6, 2 * SIZE**2):
        monkeypatch.setattr("gmiou_mmrotate.fast.inference._CPU_PIXELS", pixels)
        samples = fast.test_step(pseudo_collate(random_items([0] * 3)))
        found.append([sample.pred_instances.scores[:3] for sample in samples])
    assert fast.inference.tier is Tier.EAGER and len(found[0][2])
    torch.testing.assert_close(*found)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_but_not_handed_to_a_forked_worker():
    host.keep_freed_memory()
    process, size = psutil.Process(), 2**28
    torch.ones(size, dtype=torch.uint8)
    held = process.memory_info().rss
    (worker := multiprocessing.get_context("fork").Process()).start()
    worker.join()
    assert held - process.memory_info().rss > 0.9 * size
