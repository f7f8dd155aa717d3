"""The stand-in's ops against mmcv's compiled CPU kernels, in value and gradient."""

import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
import torch
from mmcv import _ext, ops
from mmrotate.models.utils import ORConv2d

from gmiou_mmrotate.ops.mmcv_ext import entries

HEIGHT, WIDTH = 9, 13


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def agree(request, monkeypatch):
    """Calls an op on both. Its first `learnt` tensors get gradients."""
    assert _ext.__file__.endswith(tuple(EXTENSION_SUFFIXES))
    torch.manual_seed(0)

    def results(op, tensors, learnt):
        tensors = [tensor.to(request.param) for tensor in tensors]
        leaves = [tensor.requires_grad_() for tensor in tensors[:learnt]]
        output = op(*tensors)
        slopes = torch.arange(output.numel()).view_as(output).to(output).sin()
        return output, *torch.autograd.grad(output, leaves, slopes)

    def check(op, *tensors, learnt=1):
        expected = results(op, tensors, learnt)
        for name, module in list(sys.modules.items()):
            if name.startswith("mmcv.ops.") and hasattr(module, "ext_module"):
                monkeypatch.setattr(module, "ext_module", entries)
        assert all(each.any() for each in expected)
        torch.testing.assert_close(results(op, tensors, learnt), expected, atol=1e-4, rtol=1e-4)

    return check


def maps(channels=4):
    return torch.randn(2, channels, HEIGHT, WIDTH)


def boxes(count):
    """At stride 4: over the edges and beyond them, some less than a pixel and some all the map."""
    centres = (torch.rand(count, 2) * 1.4 - 0.2) * torch.tensor([WIDTH, HEIGHT]) * 4
    return torch.cat((centres, 60 * torch.rand(count, 2) ** 3, 4 * torch.randn(count, 1)), 1)


def in_images(rows):
    return torch.cat((torch.randint(2, (len(rows), 1)), rows), 1)


@pytest.mark.parametrize("clockwise", [True, False])
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [0, 2])
def test_rotated_roi_align(agree, ratio, aligned, clockwise):
    rois = in_images(boxes(40))
    rois[0, 3] = 0
    agree(ops.RoIAlignRotated((3, 5), 0.25, ratio, aligned, clockwise), maps(), rois)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [0, 2])
def test_upright_roi_align(agree, ratio, aligned):
    start, sides, _ = boxes(40).split(2, 1)
    rois = in_images(torch.cat((start, start + sides), 1))
    agree(ops.RoIAlign((3, 5), 0.25, ratio, aligned=aligned), maps(), rois)


@pytest.mark.parametrize("points", [1, 5])
def test_rotated_feature_align(agree, points):
    rows = boxes(2 * HEIGHT * WIDTH)
    agree(lambda *tensors: ops.rotated_feature_align(*tensors, 0.25, points), maps(), rows)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation", "groups", "parts", "reach"),
    [
        ((3, 3), 1, 1, 1, 1, 1, 2.0),
        ((3, 3), 1, 1, 1, 1, 1, 0.0),  # as a new layer starts: every point is on a pixel
        ((2, 3), (2, 1), (0, 2), (1, 2), 2, 3, 2.0),
        ((1, 1), 2, 0, 1, 3, 2, 2.0),
    ],
)
def test_deformable_convolution(agree, kernel, stride, padding, dilation, groups, parts, reach):
    image, weight = maps(12), torch.randn(6, 12 // groups, *kernel)
    options = stride, padding, dilation, groups
    size = torch.conv2d(image, weight, None, *options).shape[2:]
    offset = reach * torch.randn(2, 2 * parts * kernel[0] * kernel[1], *size)
    rest = (*options, parts)
    agree(lambda *tensors: ops.deform_conv2d(*tensors, *rest), image, offset, weight, learnt=3)


@pytest.mark.parametrize(("kernel", "turns"), [(3, (1, 8)), (3, (4, 8)), (1, (8, 8))])
def test_active_rotated_filter(agree, kernel, turns):
    layer = ORConv2d(3, 2, kernel, arf_config=turns)
    weight = torch.randn_like(layer.weight)
    agree(lambda weight: ops.active_rotated_filter(weight, layer.indices), weight)
