"""The active rotated filter of S2ANet: a copy of each filter for each rotation."""

import torch
from torch import Tensor


def _places(indices: Tensor, weight: Tensor) -> Tensor:
    """Where each of a filter's numbers goes in each rotation: (filters, rotations, numbers)."""
    moves = indices.flatten(0, 2).T.long() - 1
    planes = torch.arange(weight.shape[1], device=indices.device) * moves.shape[1]
    return (planes[:, None] + moves[:, None]).flatten(1).expand(len(weight), -1, -1)


def active_rotated_filter_forward(input: Tensor, indices: Tensor, output: Tensor) -> None:
    places = _places(indices, input)
    output.view(places.shape).scatter_(
        2, places, input.reshape(len(input), 1, -1).expand_as(places)
    )


def active_rotated_filter_backward(grad_out: Tensor, indices: Tensor, grad_in: Tensor) -> None:
    places = _places(indices, grad_in)
    grad_in.copy_(grad_out.reshape(places.shape).gather(2, places).sum(1).view(grad_in.shape))
