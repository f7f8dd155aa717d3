"""Deformable convolution: sample each tap at its offset, then multiply by the weights."""

import torch
from torch import Tensor

from gmiou_mmrotate.functional.pairs import widen
from gmiou_mmrotate.ops.mmcv_ext.sampling import as_rows, bilinear, fill_from_rows


def _patches(input: Tensor, offset: Tensor, options: dict[str, int]) -> Tensor:
    """What each output pixel sees: (groups, pixels, taps * channels of a group)."""
    count, _, height, width = offset.shape
    parts, kernel = options["deformable_group"], (options["kH"], options["kW"])

    def places(size: int, axis: str) -> Tensor:
        pixel, tap = (torch.arange(n, device=input.device) for n in (size, options[f"k{axis}"]))
        start = pixel * options[f"d{axis}"] - options[f"pad{axis}"]
        return start[:, None] + tap * options[f"dilation{axis}"]

    # Each part of the channels has offsets of its own, and so counts as an image of its own.
    maps = input.reshape(count * parts, -1, *input.shape[2:])
    offset = widen(offset).reshape(count, parts, *kernel, 2, height, width)
    dy, dx = offset.permute(4, 0, 5, 6, 2, 3, 1).contiguous()
    y = dy + places(height, "H").view(height, 1, -1, 1, 1)
    x = dx + places(width, "W").view(width, 1, -1, 1)
    image = torch.arange(count * parts, device=input.device).view(count, 1, 1, 1, 1, parts)
    samples = bilinear(image, x, y, maps.shape, repeat_edge=False)
    values = samples.read(as_rows(maps), torch.arange(x.numel(), device=input.device))
    values = values.view(count * height * width, kernel[0] * kernel[1], options["group"], -1)
    return values.permute(2, 0, 1, 3).flatten(2)


def _filters(weight: Tensor, groups: int) -> Tensor:
    """(groups, outputs of a group, taps * channels of a group)"""
    return widen(weight).permute(0, 2, 3, 1).reshape(groups, len(weight) // groups, -1)


def _by_group(maps: Tensor, groups: int) -> Tensor:
    """(groups, pixels, channels of a group)"""
    return as_rows(maps).unflatten(1, (groups, -1)).transpose(0, 1)


def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *buffers: Tensor, **options: int
) -> None:
    products = _patches(input, offset, options) @ _filters(weight, options["group"]).mT
    fill_from_rows(output, products.transpose(0, 1).contiguous())


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    *buffers: Tensor,
    **options: int,
) -> None:
    leaves = input.detach().requires_grad_(), offset.detach().requires_grad_()
    with torch.enable_grad():
        patches = _patches(*leaves, options)
    gradient = _by_group(grad_output, options["group"]) @ _filters(weight, options["group"])
    of_input, of_offset = torch.autograd.grad(patches, leaves, gradient)
    grad_input.copy_(of_input)
    grad_offset.copy_(of_offset)


def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    *buffers: Tensor,
    **options: int,
) -> None:
    gradient = _by_group(grad_output, options["group"]).mT @ _patches(input, offset, options)
    fill_from_rows(grad_weight, gradient * options["scale"])
