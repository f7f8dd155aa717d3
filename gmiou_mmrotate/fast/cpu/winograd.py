"""3 x 3 convolutions in a quarter of the multiplications: Lavin and Gray's F(4 x 4, 3 x 3).

Each 6 x 6 tile of the input is taken to 36 values in which the convolution is one matrix product
each. The result is within about 4e-6 of the direct one. oneDNN has no such kernel for x86.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gmiou_mmrotate.fast.cpu.host import has_avx512

# Polynomials are evaluated at these points and at infinity.
_POINTS = torch.tensor([0, 1, -1, 2, -2], dtype=torch.float64)


def _evaluation(terms: int) -> Tensor:
    return torch.cat((torch.vander(_POINTS, terms, increasing=True), torch.eye(terms)[-1:]))


_TILE, _KERNEL, _RESULT = (
    torch.kron(matrix, matrix).float()
    for matrix in (_evaluation(6).inverse().T.contiguous(), _evaluation(3), _evaluation(4))
)

# With fewer channels or pixels, the transforms cost what the products save. They pay sooner where
# products are slow, and sooner still in training, whose two gradients share one transform.
_LEAST_CHANNELS, _LEAST_IN_TRAINING, _LEAST_PIXELS = (
    (256 * 128, 256 * 128, 1024) if has_avx512() else (128 * 128, 64 * 64, 512)
)


def suits(conv: nn.Conv2d, images: Tensor) -> bool:
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    learns = torch.is_grad_enabled() and conv.weight.requires_grad
    least_channels = _LEAST_IN_TRAINING if learns else _LEAST_CHANNELS
    return (
        geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and conv.padding_mode == "zeros"
        and conv.in_channels * conv.out_channels >= least_channels
        and images.dim() == 4
        and images.numel() >= _LEAST_PIXELS * conv.in_channels
    )


def _tiles(images: Tensor, matrix: Tensor, margin: int) -> Tensor:
    """`(36, tiles, C)`: `matrix` times each 4 x 4 block of the images with its margin."""
    _, channels, height, width = images.shape
    padding = (0, 0, margin, margin + -width % 4, margin, margin + -height % 4)
    pixels = images.permute(0, 2, 3, 1)
    pixels = pad(pixels, padding) if any(padding) else pixels
    side = 4 + 2 * margin
    blocks = pixels.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)
    return (matrix @ blocks.reshape(side * side, -1)).view(36, -1, channels)


def _images(products: Tensor, like: Tensor) -> Tensor:
    """From `(36, tiles, C)` to channels-last images of the size of `like`."""
    count, _, height, width = like.shape
    rows, columns, channels = -(-height // 4), -(-width // 4), products.shape[2]
    blocks = (_RESULT.T @ products.flatten(1)).view(4, 4, count, rows, columns, channels)
    images = products.new_empty_strided(
        (count, channels, 4 * rows, 4 * columns),
        (16 * rows * columns * channels, 1, 4 * columns * channels, channels),
    )
    images.view(count, channels, rows, 4, columns, 4).copy_(blocks.permute(2, 5, 3, 0, 4, 1))
    return images[:, :, :height, :width].clone() if height % 4 or width % 4 else images


def _kernels(weight: Tensor) -> Tensor:
    return (_KERNEL @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(images, weight)
        products = _tiles(images, _TILE, 1) @ _kernels(weight).mT
        if bias is not None:
            products[7] += bias  # what is at the point (1, 1) reaches every output once
        return _images(products, images)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # The input's gradient is a convolution too, and its tiles serve the weight's as well.
        images, weight = ctx.saved_tensors
        tiles = _tiles(gradient, _TILE, 1)
        of_images = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            of_images = _images(tiles @ _kernels(weight.flip(2, 3)), images)
        if ctx.needs_input_grad[1]:
            taps = _KERNEL.T.flip(0) @ (tiles.mT @ _tiles(images, _RESULT, 0)).flatten(1)
            taps = taps.view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
            of_weight = taps.contiguous(memory_format=torch.channels_last)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum((0, 2, 3))
        return of_images, of_weight, of_bias


def convolve(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d` with a padding of 1, in float32."""
    return _Convolution.apply(images, weight, bias)
