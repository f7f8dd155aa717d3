"""An optimiser that learns more from a step than AdamW does: Muon (Jordan et al., 2024)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

# Of the odd quintic that is steepest at 0 and keeps the rest of (0, 1] near 1.
_QUINTIC = 3.4445, -4.7750, 2.0315
_ROUNDS = 4
# Thinner ones are output layers, stems and depthwise filters, whose rows should not be mixed.
_LEAST_SIDE = 32
# AdamW's usual root mean square of an update (Liu et al., 2025), so that one rate serves both.
_UPDATE_SIZE = 0.2


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values brought near 1, except those under 1% of the largest."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    # A kernel's matrix is nine times as wide as tall, so the rounds work on its small Gram matrix.
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    gram = matrix @ matrix.T
    bound = gram.norm().clamp(min=1e-20)  # on its largest eigenvalue
    gram = gram / bound
    product = factor = _quintic_factor(gram)
    for _ in range(_ROUNDS - 1):
        gram = factor @ gram @ factor
        factor = _quintic_factor(gram)
        product = factor @ product
    return (product * bound.rsqrt()) @ matrix


def _quintic_factor(gram: Tensor) -> Tensor:
    """What one round multiplies the matrix by."""
    factor = torch.addmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
    factor.diagonal().add_(_QUINTIC[0])
    return factor


class MuonAdamW(Optimizer):
    """Muon for the weights of convolutions and linear layers, and AdamW for the rest.

    It takes AdamW's settings. `betas[0]` is Muon's momentum too.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        if min(lr, eps, weight_decay) < 0 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError("lr, eps and weight_decay must not be negative, and betas in [0, 1)")
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in (each for each in group["params"] if each.grad is not None):
                    update, size = self._update(weight, group)
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update, alpha=-group["lr"] * size)
        return loss

    def _update(self, weight: Any, group: dict[str, Any]) -> tuple[Tensor, float]:
        """A direction, and what to multiply it by."""
        gradient, state, (first, second) = weight.grad, self.state[weight], group["betas"]
        rows = len(weight) if weight.dim() else 1
        sides = rows, weight.numel() // rows
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(weight))
        state["step"] = step = int(state["step"]) + 1
        mean = state["exp_avg"].lerp_(gradient, 1 - first)
        if min(sides) >= _LEAST_SIDE:
            # With the input channels last, the fast path's kernels flatten without a copy.
            ahead = gradient.lerp(mean, first).movedim(1, -1)
            update = orthogonalised(ahead.reshape(sides)).reshape(ahead.shape).movedim(-1, 1)
            return update, _UPDATE_SIZE * math.sqrt(max(sides))
        if "exp_avg_sq" not in state:
            state["exp_avg_sq"] = torch.zeros_like(weight)
        squares = state["exp_avg_sq"].lerp_(gradient.square(), 1 - second)
        spread = (squares / (1 - second**step)).sqrt_().add_(group["eps"])
        return mean / spread, 1 / (1 - first**step)
