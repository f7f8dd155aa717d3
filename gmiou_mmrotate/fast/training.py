"""The training step: fixed shapes, and no wait for the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.batches import Batch
from gmiou_mmrotate.fast.changes import Snapshot
from gmiou_mmrotate.fast.graphs import Function
from gmiou_mmrotate.fast.job import Evidence, Job, compile_apart
from gmiou_mmrotate.fast.network import Network
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.support import training_obstacle
from gmiou_mmrotate.models.head import Outputs, sizes_of
from gmiou_mmrotate.models.targets import Targets

Losses = dict[str, Tensor]

_SAMPLE_SIDE = 512
# In fp16 a check takes the greatest of these loss scales that does not overflow.
_CHECK_SCALES = (1024.0, 32.0, 1.0)


class Training(Job):
    """Assigns anchors, runs forward and backward into the optimiser's buffer, then updates."""

    name = "Training step"

    def __init__(self, network: Network, optimizer: FusedOptimWrapper) -> None:
        super().__init__(network)
        self._optimizer = optimizer
        self.compiles = bool(network.settings.compile)
        self._parts: dict[bool, tuple[Function, Function]] = {False: (self._outputs, self._losses)}

    @property
    def fixed_shapes(self) -> bool:
        """A CPU picks out the positive anchors at no cost; a GPU would wait for their number."""
        return self.network.device.type != "cpu" or self.network.settings.graph

    def obstacle(self) -> str | None:
        return training_obstacle(self.model)

    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        head, device = self.model.bbox_head, self.network.device
        images, objects = batch.to(device)
        sizes = head.map_sizes(*images.shape[2:])
        return images, head.anchors(sizes, device), *head.assign(sizes, objects)

    def function(self, compiled: bool) -> Function:
        return partial(self._passes, *self._both_parts(compiled))

    def _both_parts(self, compiled: bool) -> tuple[Function, Function]:
        if compiled not in self._parts:
            # Compiled apart, so that trying another loss finds the network in the cache.
            losses = compile_apart(self._losses) if self.fixed_shapes else self._losses
            self._parts[compiled] = compile_apart(self._outputs), losses
        return self._parts[compiled]

    def _outputs(self, images: Tensor) -> Outputs:
        head, maps = self.model.bbox_head, self.network(images)
        if sizes_of(maps[0]) != head.map_sizes(*images.shape[2:]):
            raise GmiouError("the feature maps' sizes do not follow anchor_generator.strides")
        return head.flatten(*maps)

    def _losses(self, outputs: Outputs, anchors: Tensor, *targets: Tensor) -> Losses:
        head = self.model.bbox_head
        return head.dense_loss(outputs, anchors, Targets(*targets), self.fixed_shapes)

    def _passes(
        self, outputs_of: Function, losses_of: Function, images: Tensor, *targets: Tensor
    ) -> Losses:
        with self.network.tuned(images):
            outputs = outputs_of(images)
        loss, logged = self.model.parse_losses(losses_of(outputs, *targets))
        if torch.is_grad_enabled():
            optimizer = self._optimizer
            parameters = optimizer.trainable()
            scaled = loss * optimizer.loss_scale
            gradients = torch.autograd.grad(scaled, parameters, allow_unused=True)
            optimizer.store(loss, dict(zip(parameters, gradients, strict=True)))
        return {name: value.detach() for name, value in logged.items()}

    def finish(self, batch: Batch, results: Losses) -> Losses:
        """The values to log, still on the device."""
        # Copied, since the next replay writes over a graph's results.
        logged = dict(zip(results, torch.stack(list(results.values())), strict=True))
        return logged | self._optimizer.finish_iteration()

    def plain(self, batch: Batch) -> Losses:
        return self.finish(batch, self._plain_passes(batch.unpack()))

    def reference(self, batch: Batch) -> Losses:
        # On the padded images, since the preprocessor pads with a colour between two grey levels.
        samples = [sample.clone() for sample in batch.unpack()["data_samples"]]
        return self._plain_passes(dict(inputs=list(batch.images), data_samples=samples))

    def _plain_passes(self, data: dict) -> Losses:
        """MMEngine's own step, which hands its loss to us where it would update."""
        optimizer = self._optimizer

        def backward(loss: Tensor) -> None:
            self.model.zero_grad(set_to_none=True)
            (loss * optimizer.loss_scale).backward()
            optimizer.store(loss, {p: p.grad for p in optimizer.trainable()})
            self.model.zero_grad(set_to_none=True)

        wrapper = SimpleNamespace(optim_context=nullcontext, update_params=backward)
        logged = self.model.train_step(data, wrapper)
        return {name: value.detach() for name, value in logged.items()}

    def sample(self, batch: Batch) -> Batch | None:
        """Windows around an object in each of the two images that have the most."""
        samples = batch.unpack()["data_samples"]
        fullest = sorted(range(len(samples)), key=lambda i: -len(samples[i].gt_instances))[:2]
        if not len(samples[fullest[0]].gt_instances):
            return None
        windows = [_window(batch.images[i], samples[i].clone()) for i in fullest]
        data = dict(zip(("inputs", "data_samples"), zip(*windows, strict=True), strict=True))
        return Batch.pack(data, self.network.padding)

    def summary(self, results: Losses) -> Evidence:
        return {"losses": torch.stack([results[name] for name in sorted(results)]).cpu()}

    def snapshot(self) -> Snapshot:
        groups = self._optimizer.optimizer.param_groups
        return Snapshot(self.model, groups, *(group["params"] for group in groups))

    def observe(self, run: Callable[[], Losses]) -> Evidence:
        optimizer = self._optimizer
        in_use = optimizer.loss_scale.clone()
        try:
            for scale in _CHECK_SCALES if optimizer.scales_loss else (1.0,):
                optimizer.loss_scale.fill_(scale)
                evidence = self.summary(run())
                evidence["gradient"] = optimizer.gradient.cpu() / scale
                if evidence["gradient"].isfinite().all():
                    break
        finally:
            optimizer.loss_scale.copy_(in_use)
        return evidence

    def vary(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        images, anchors, *targets = super().vary(inputs)
        shift = self.model.bbox_head.num_base_priors
        return [images, anchors, *(each.roll((1, shift), (0, 1)) for each in targets)]

    def compiled_parts(self, inputs: Sequence[Tensor]) -> Iterator[tuple[Evidence, Evidence]]:
        images, *targets = inputs
        with torch.no_grad():
            outputs = self._outputs(images)
        rows = [each.requires_grad_() for each in outputs if each is not None]

        def evidence(compiled: bool) -> Evidence:
            losses = self._both_parts(compiled)[1](outputs, *targets)
            loss, logged = self.model.parse_losses(losses)
            gradients = torch.autograd.grad(loss, rows, allow_unused=True)
            gradient = torch.cat([each.flatten() for each in gradients if each is not None])
            return {"losses": self.summary(logged)["losses"].detach(), "gradient": gradient}

        yield evidence(True), evidence(False)


def _window(image: Tensor, sample: Any) -> tuple[Tensor, Any]:
    boxes = get_box_tensor(sample.gt_instances.bboxes)
    centre = boxes[0, :2].nan_to_num().tolist() if len(boxes) else (0, 0)
    left, top = (
        int(max(min(middle - _SAMPLE_SIDE // 2, side - _SAMPLE_SIDE), 0))
        for middle, side in zip(centre, image.shape[:0:-1], strict=True)
    )
    for name in ("gt_instances", "ignored_instances"):
        if instances := sample.get(name):
            instances = instances.clone()
            instances.bboxes = instances.bboxes.clone()
            get_box_tensor(instances.bboxes)[:, :2] -= boxes.new_tensor([left, top])
            setattr(sample, name, instances)
    return image[:, top : top + _SAMPLE_SIDE, left : left + _SAMPLE_SIDE], sample
