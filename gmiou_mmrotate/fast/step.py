"""The fast training step: fixed shapes, and no wait for the device."""

from typing import Any

import torch
from mmdet.models.losses import L1Loss, SmoothL1Loss
from mmengine.registry import MODEL_WRAPPERS
from torch import Tensor, nn

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.batches import Batch
from gmiou_mmrotate.fast.graphs import Function, Graphed
from gmiou_mmrotate.fast.network import Inference, Network
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.models.head import Outputs
from gmiou_mmrotate.models.losses.boxes import RotatedBoxLoss
from gmiou_mmrotate.models.targets import Targets


class TrainStep:
    """Assigns anchors, runs forward and backward (as one graph on CUDA), then updates."""

    def __init__(self, network: Network, optimizer: FusedOptimWrapper) -> None:
        _refuse_what_would_train_wrongly(network)
        self._network, self._optimizer = network, optimizer
        settings = network.settings
        self._eager: list[Function] = [network.__call__, self._losses]
        self._compiled = self._eager
        if settings.compile:
            # Compiled apart, so that trying another loss finds the network in the cache.
            self._compiled = [torch.compile(part, dynamic=False) for part in self._eager]
        self.fixed_shapes = network.device.type != "cpu" or settings.graph or settings.compile
        self._first_shape: torch.Size | None = None
        self.passes = Graphed(self._passes) if settings.graph else self._passes

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """The values to log, still on the device."""
        network = self._network
        images, objects = batch.to(network.device)
        targets = network.head.assign(network.head.map_sizes(*images.shape[2:]), objects)
        names, values = self.passes(images, network.anchors(images), *targets)
        logged = dict(zip(names, values.clone(), strict=True))
        if (norm := self._optimizer.finish_iteration()) is not None:
            logged["grad_norm"] = norm
        return logged

    def _passes(self, images: Tensor, *anchors_and_targets: Tensor) -> tuple[list[str], Tensor]:
        # Compiling takes a minute a shape, which a short last batch would never repay.
        self._first_shape = self._first_shape or images.shape
        network, losses_of = self._compiled if images.shape == self._first_shape else self._eager
        losses = losses_of(network(images), *anchors_and_targets)
        parameters = self._optimizer.parameters
        scaled = losses["loss"] * self._optimizer.loss_scale
        gradients = torch.autograd.grad(scaled, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is None:
                name = next(n for n, p in self._network.model.named_parameters() if p is parameter)
                raise GmiouError(f"{name} gets no gradient: freeze it, or set fast=False")
        self._optimizer.add_gradients(gradients)
        return list(losses), torch.stack(list(losses.values())).detach()

    def _losses(self, outputs: Outputs, anchors: Tensor, *targets: Tensor) -> dict[str, Tensor]:
        head = self._network.head
        losses = head.dense_loss(outputs, anchors, Targets(*targets), self.fixed_shapes)
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}


def _refuse_what_would_train_wrongly(network: Network) -> None:
    modules = list(network.model.modules())
    loss = network.head.loss_bbox
    unsupported = {
        "batch_augments": getattr(network.model.data_preprocessor, "batch_augments", None),
        "SyncBN": any("SyncBatchNorm" in type(module).__name__ for module in modules),
        "with_cp": any(getattr(module, "with_cp", False) for module in modules),
        type(loss).__name__: not isinstance(loss, RotatedBoxLoss | L1Loss | SmoothL1Loss),
    }
    for name, used in unsupported.items():
        if used:
            raise GmiouError(f"the fast path cannot run {name}: remove it, or set fast=False")


@MODEL_WRAPPERS.register_module(force=True)
class FastModel(nn.Module):
    """Stands where MMEngine puts `DistributedDataParallel`, and gives its loops the fast steps."""

    def __init__(self, module: nn.Module, settings: FastSettings) -> None:
        super().__init__()
        self.module = module
        self.network = Network(module, settings)
        self.step: TrainStep | None = None
        self._inference = Inference(self.network)
        self.unread_log: dict[str, Tensor] = {}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def train_step(self, data: Batch, optim_wrapper: FusedOptimWrapper) -> dict:
        """Returns nothing to log, since MMEngine would wait for it. See `LossWatchHook`."""
        self.step = self.step or TrainStep(self.network, optim_wrapper)
        self.unread_log = self.step(data)
        return {}

    def val_step(self, data: dict) -> list:
        samples = data["data_samples"]
        factors = [sample.get("scale_factor", (1, 1)) for sample in samples]
        for sample, found in zip(samples, self._inference(data["inputs"], factors), strict=True):
            found.bboxes = found.bboxes.tensor
            sample.pred_instances = found
        return samples

    test_step = val_step
