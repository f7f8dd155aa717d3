"""An optimiser that learns more from a step than AdamW does: Muon (Jordan et al., 2024)."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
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


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each with its singular values brought near 1, except those under 1% of the largest.

    Their shorter sides must be equal.
    """
    tall = [each.shape[0] > each.shape[1] for each in matrices]
    wide = [each.T if turn else each for each, turn in zip(matrices, tall, strict=True)]
    # A kernel's matrix is nine times as wide as tall, so the rounds work on its small Gram matrix.
    grams = torch.stack([each @ each.T for each in wide])
    # Bounds on the largest eigenvalue. The first is loose, but keeps the second in range.
    trace = grams.diagonal(0, 1, 2).sum(1).clamp(min=1e-30)[:, None, None]
    norm = grams.div_(trace).norm(dim=(1, 2), keepdim=True).clamp(min=1e-2)
    product = factor = _quintic_factor(grams.div_(norm))
    for _ in range(_ROUNDS - 1):
        grams = factor @ grams @ factor
        factor = _quintic_factor(grams)
        product = factor @ product
    results = map(torch.mm, product * (trace * norm).rsqrt(), wide)
    return [each.T if turn else each for each, turn in zip(results, tall, strict=True)]


def _quintic_factor(grams: Tensor) -> Tensor:
    """What one round multiplies each matrix by."""
    factor = torch.baddbmm(grams, grams, grams, beta=_QUINTIC[1], alpha=_QUINTIC[2])
    factor.diagonal(0, 1, 2).add_(_QUINTIC[0])
    return factor


def _sides(weight: Tensor) -> tuple[int, int]:
    rows = len(weight) if weight.dim() else 1
    return rows, weight.numel() // rows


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
        for group in self.param_groups:
            # A GPU is bound by its launches, so weights of a kind are updated together.
            kinds = defaultdict(list)
            for weight in (each for each in group["params"] if each.grad is not None):
                side = min(_sides(weight))
                kinds[side >= _LEAST_SIDE and side, weight.device, weight.dtype].append(weight)
            for (side, *_), weights in kinds.items():
                self._update(weights, group, by_muon=bool(side))
        return loss

    @torch.no_grad()
    def _update(self, weights: list[Any], group: dict[str, Any], by_muon: bool) -> None:
        rate, (first, second) = group["lr"], group["betas"]
        gradients, states = [each.grad for each in weights], [self.state[each] for each in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                moments = ["exp_avg"] if by_muon else ["exp_avg", "exp_avg_sq"]
                state.update({name: torch.zeros_like(weight) for name in moments}, step=0)
            state["step"] = int(state["step"]) + 1
        means = [state["exp_avg"] for state in states]
        torch._foreach_lerp_(means, gradients, 1 - first)
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        if by_muon:
            # With the input channels last, the fast path's kernels flatten without a copy.
            ahead = [each.movedim(1, -1) for each in torch._foreach_lerp(gradients, means, first)]
            updates = orthogonalised([each.flatten(1) for each in ahead])
            for weight, update, like in zip(weights, updates, ahead, strict=True):
                size = _UPDATE_SIZE * math.sqrt(max(update.shape))
                weight.add_(update.reshape(like.shape).movedim(-1, 1), alpha=-rate * size)
            return
        squares, steps = ([state[name] for state in states] for name in ("exp_avg_sq", "step"))
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - second)
        spreads = torch._foreach_div(squares, [1 - second**step for step in steps])
        torch._foreach_sqrt_(spreads)
        torch._foreach_add_(spreads, group["eps"])
        torch._foreach_addcdiv_(weights, means, spreads, [rate / (first**n - 1) for n in steps])
