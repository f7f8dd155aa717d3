"""The optimiser's half of the fast step: average, unscale, clip and update, with no host wait."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
from mmengine.dist import get_world_size
from mmengine.optim import OptimWrapper
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from gmiou_mmrotate.fast.settings import DTYPES
from gmiou_mmrotate.models.muon import MuonAdamW

_ALIGNMENT = 64
_INITIAL_SCALE = 2.0**12
_LEAST_SCALE = 1.0
_GROWTH_INTERVAL = 2000
# The optimisers that only read their groups.
_STATELESS_GROUPS = SGD, Adam, AdamW, MuonAdamW


def _merged(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """`paramwise_cfg` makes a group of each weight, and each group has launches of its own."""
    kinds: list[dict[str, Any]] = []
    weights: list[list[Tensor]] = []
    for group in groups:
        if (kind := {**group, "params": None}) not in kinds:
            kinds.append(kind)
            weights.append([])
        weights[kinds.index(kind)] += group["params"]
    return [{**kind, "params": each} for kind, each in zip(kinds, weights, strict=True)]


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
        precision: str = "fp32",
    ) -> None:
        super().__init__(optimizer, accumulative_counts, clip_grad)
        self._sent_as = DTYPES[precision]
        self.scales_loss = precision == "fp16"
        self._fused = type(optimizer) in (SGD, Adam, AdamW) and torch.__version__ >= "2.4"
        self._views: dict[Tensor, Tensor] = {}
        self._earlier: Tensor | None = None
        self._accumulated = 0
        self._stored: list[Tensor] = []
        self._reached: set[Tensor] = set()
        self.trainable()
        self.loss_scale = self._flat.new_full((), _INITIAL_SCALE if self.scales_loss else 1.0)
        self._good_steps = self._flat.new_zeros((), dtype=torch.int32)

    def trainable(self) -> list[Tensor]:
        """The weights that train now. Hooks may freeze, thaw or add some."""
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        trainable = [p for p in parameters if p.requires_grad]
        if new := [p for p in trainable if p not in self._views]:
            self._lay_out([*self._views, *new])
        return trainable

    def _lay_out(self, parameters: list[Tensor]) -> None:
        # The first place says whether the loss was finite, so that the ranks learn it in one call.
        lengths = (p.numel() + -p.numel() % _ALIGNMENT for p in parameters)
        *starts, length = accumulate(lengths, initial=_ALIGNMENT)
        self._flat = parameters[0].new_zeros(length)
        self.gradient = self._flat[_ALIGNMENT:]
        self._views = {
            p: self._flat.as_strided(p.shape, p.stride(), start)
            for p, start in zip(parameters, starts, strict=True)
        }
        self._prepare_fused_state()

    def store(self, loss: Tensor, gradients: Mapping[Tensor, Tensor | None]) -> None:
        """Replace this iteration's gradient, which is of `loss_scale` times `loss`. Capturable."""
        found = {p: gradient for p, gradient in gradients.items() if gradient is not None}
        self._stored = list(found)
        self._flat.zero_()
        self._flat[0] = loss.detach() * 0
        torch._foreach_add_([self._views[p] for p in found], list(found.values()))

    def finish_iteration(self) -> dict[str, Tensor]:
        """Update if the accumulation is complete. Returns what there then is to log."""
        self._inner_count += 1
        self._accumulated += 1
        self._reached.update(self._stored)
        if self._earlier is not None:
            self._flat[: len(self._earlier)] += self._earlier
        self._earlier = None if self.should_update() else self._flat.clone()
        return self._update() if self.should_update() else {}

    @torch.no_grad()
    def _update(self) -> dict[str, Tensor]:
        distributed = get_world_size() > 1
        if distributed:
            self._average_over_ranks()
        # As in torch, a weight with no gradient is left alone. Another rank may have had one.
        for parameter, view in self._views.items():
            reached = distributed or parameter in self._reached
            parameter.grad = view if reached and parameter.requires_grad else None
        divisor = self.loss_scale * self._accumulated
        self._accumulated, self._reached = 0, set()
        clipping = self.clip_grad_kwargs or {}
        order = float(clipping.get("norm_type", 2))
        norm = torch.linalg.vector_norm(self.gradient, order) / divisor
        overflow = (~norm.isfinite()).float()
        if clipping:
            divisor = divisor * (norm / clipping["max_norm"]).clamp(min=1)
        if self._fused:
            self.optimizer.grad_scale, self.optimizer.found_inf = divisor, overflow
            self.step()
        elif not overflow:
            self._flat /= divisor
            self.step()
        if not self.scales_loss:
            return {"grad_norm": norm}
        # A loss that is not finite comes from a bad batch, which no lower scale would mend.
        too_high = overflow * self._flat[0].isfinite()
        torch._amp_update_scale_(
            self.loss_scale, self._good_steps, too_high, 2.0, 0.5, _GROWTH_INTERVAL
        )
        return {"grad_norm": norm, "loss_scale": self.loss_scale.clamp_(min=_LEAST_SCALE).clone()}

    def step(self, **options: Any) -> None:
        """The bare update. MMEngine's schedulers warn unless it goes through this method."""
        groups = self.optimizer.param_groups
        if type(self.optimizer) in _STATELESS_GROUPS:
            self.optimizer.param_groups = _merged(groups)
        try:
            self.optimizer.step(**options)
        finally:
            self.optimizer.param_groups = groups

    def _average_over_ranks(self) -> None:
        """In the step's own precision, which halves the bytes that cross PCIe."""
        sent = self._flat.div_(get_world_size()).to(self._sent_as)
        torch.distributed.all_reduce(sent)
        self._flat.copy_(sent)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        # Saved unfused, so that the plain path can resume from it too.
        state["param_groups"] = [{**group, "fused": None} for group in state["param_groups"]]
        if self.scales_loss:
            state["loss_scale"] = self.loss_scale.item(), self._good_steps.item()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.scales_loss and "loss_scale" in state_dict:
            # Filled in place: a captured graph reads this very tensor.
            self.loss_scale.fill_(max(state_dict["loss_scale"][0], _LEAST_SCALE))
            self._good_steps.fill_(state_dict["loss_scale"][1])
        super().load_state_dict(state_dict)
        self._prepare_fused_state()

    def _prepare_fused_state(self) -> None:
        if not self._fused:
            return
        for group in self.optimizer.param_groups:
            group.update(fused=True, foreach=None)
            for parameter in (p for p in group["params"] if p in self._views):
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
