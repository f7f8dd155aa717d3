"""The optimiser's half of the fast step: average, unscale, clip and update, with no host wait."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from mmengine.dist import get_world_size
from mmengine.optim import OptimWrapper
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from gmiou_mmrotate.errors import GmiouError

_ALIGNMENT = 64
_INITIAL_SCALE = 2.0**12
_GROWTH_INTERVAL = 2000


class FusedOptimWrapper(OptimWrapper):
    """Keeps all gradients in one buffer, so that reducing and clipping them is one call each.

    The update stays outside any CUDA graph. It is a few launches, which the host issues while the
    device is still in the backward pass, and so it reads the rate that the schedulers have just
    set. An update whose gradient is not finite is skipped, on every rank alike.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        accumulative_counts: int = 1,
        clip_grad: dict | None = None,
        scale_loss: bool = False,
    ) -> None:
        if clip_grad and clip_grad.get("type", "norm") != "norm":
            raise GmiouError("the fast path clips by norm only: change clip_grad or set fast=False")
        super().__init__(optimizer, accumulative_counts, clip_grad)
        groups = optimizer.param_groups
        self.parameters = [p for group in groups for p in group["params"] if p.requires_grad]
        lengths = (p.numel() + -p.numel() % _ALIGNMENT for p in self.parameters)
        starts = [0, *accumulate(lengths)]
        self._flat = self.parameters[0].new_zeros(starts.pop())
        self._gradients = [
            self._flat.as_strided(p.shape, p.stride(), start)
            for p, start in zip(self.parameters, starts, strict=True)
        ]
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient
        self._scales_loss = scale_loss
        self.loss_scale = self._flat.new_full((), _INITIAL_SCALE if scale_loss else 1.0)
        self._good_steps = self._flat.new_zeros((), dtype=torch.int32)
        self._accumulated = 0
        self._fused = type(optimizer) in (SGD, Adam, AdamW) and torch.__version__ >= "2.4"
        self._prepare_fused_state()

    def add_gradients(self, gradients: Sequence[Tensor]) -> None:
        """Add those of `loss_scale` times the loss, in the order of `parameters`. Capturable."""
        torch._foreach_add_(self._gradients, list(gradients))

    def finish_iteration(self) -> Tensor | None:
        """Update if the accumulation is complete, and then return the gradient's norm."""
        self._inner_count += 1
        self._accumulated += 1
        return self.step() if self.should_update() else None

    @torch.no_grad()
    def step(self) -> Tensor:
        if (ranks := get_world_size()) > 1:
            torch.distributed.all_reduce(self._flat)
        divisor = self.loss_scale * (self._accumulated * ranks)
        clipping = self.clip_grad_kwargs or {}
        norm = torch.linalg.vector_norm(self._flat, float(clipping.get("norm_type", 2))) / divisor
        overflow = (~norm.isfinite()).float()
        if clipping:
            divisor = divisor * (norm / clipping["max_norm"]).clamp(min=1)
        if self._fused:
            self.optimizer.grad_scale, self.optimizer.found_inf = divisor, overflow
            self.optimizer.step()
        elif not overflow:
            self._flat /= divisor
            self.optimizer.step()
        if self._scales_loss:
            torch._amp_update_scale_(
                self.loss_scale, self._good_steps, overflow, 2.0, 0.5, _GROWTH_INTERVAL
            )
        self.zero_grad()
        return norm

    def zero_grad(self) -> None:
        self._flat.zero_()
        self._accumulated = 0

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        # Saved unfused, so that the plain path can resume from it too.
        state["param_groups"] = [{**group, "fused": None} for group in state["param_groups"]]
        if self._scales_loss:
            state["loss_scale"] = self.loss_scale.item(), self._good_steps.item()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._scales_loss and "loss_scale" in state_dict:
            # Filled in place: a captured graph reads this very tensor.
            self.loss_scale.fill_(state_dict["loss_scale"][0])
            self._good_steps.fill_(state_dict["loss_scale"][1])
        super().load_state_dict(state_dict)
        self._prepare_fused_state()

    def _prepare_fused_state(self) -> None:
        if not self._fused:
            return
        for group in self.optimizer.param_groups:
            group.update(fused=True, foreach=None)
            for parameter in (p for p in group["params"] if p.requires_grad):
                state = self.optimizer.state[parameter]
                # Fused SGD would leave the buffer uninitialised if the first update were skipped.
                if group.get("momentum") and state.get("momentum_buffer") is None:
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                # The kernels walk a parameter and its state in step, so their layouts must agree.
                for name, value in state.items():
                    state[name] = (
                        value.to(parameter.device, torch.float32)
                        if name == "step"
                        else torch.empty_like(parameter).copy_(value)
                    )
