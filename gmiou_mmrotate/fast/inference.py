"""Detecting in a batch: the network on the ladder, then the head's own `predict_by_feat`."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from gmiou_mmrotate.fast.graphs import Function
from gmiou_mmrotate.fast.job import Evidence, Job, compile_apart
from gmiou_mmrotate.fast.network import Network
from gmiou_mmrotate.fast.support import inference_obstacle

_SAMPLE_SIDE = 128
# On the CPU, more pixels at once only take memory.
_CPU_PIXELS = 1024**2


class Inference(Job):
    """Takes mmdet's dict of `inputs` and `data_samples`, in eval mode and with no gradient."""

    name = "Inference"
    step = "test_step"

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.compiles = network.settings.compile is True

    def obstacle(self) -> str | None:
        return inference_obstacle(self.model)

    def inputs(self, batch: dict) -> tuple[Tensor, ...]:
        images = [image.to(self.network.device, non_blocking=True) for image in batch["inputs"]]
        return (torch.stack(self.network.padding(images)),)

    @cached_property
    def _compiled(self) -> Function:
        return compile_apart(self.network.__call__)

    def function(self, compiled: bool) -> Function:
        return partial(self._maps, self._compiled if compiled else self.network)

    def _maps(self, network: Function, images: Tensor) -> tuple:
        at_once = len(images) if images.is_cuda else max(_CPU_PIXELS // images[0, 0].numel(), 1)
        with self.network.tuned(images):
            parts = [network(part) for part in images.split(at_once)]
        return parts[0] if len(parts) == 1 else _joined(parts)

    def finish(self, batch: dict, results: tuple) -> list:
        samples = batch["data_samples"]
        divisor = self.network.padding.divisor
        padded = [tuple(n + -n % divisor for n in image.shape[1:]) for image in batch["inputs"]]
        whole = tuple(map(max, zip(*padded, strict=True)))
        for sample, shape in zip(samples, padded, strict=True):
            sample.set_metainfo(dict(pad_shape=shape, batch_input_shape=whole))
        metas = [sample.metainfo for sample in samples]
        found = self.model.bbox_head.predict_by_feat(*results, batch_img_metas=metas, rescale=True)
        return self.model.add_pred_to_datasample(samples, found)

    def plain(self, batch: dict) -> list:
        return getattr(self.model, self.step)(batch)

    def sample(self, batch: dict) -> dict:
        image = batch["inputs"][0]
        top, left = (max(side - _SAMPLE_SIDE, 0) // 2 for side in image.shape[1:])
        return dict(inputs=[image[:, top : top + _SAMPLE_SIDE, left : left + _SAMPLE_SIDE]])

    def reference(self, batch: dict) -> tuple:
        pixels = self.model.data_preprocessor(dict(inputs=list(self.inputs(batch)[0])))["inputs"]
        return self.model(pixels, mode="tensor")

    def summary(self, results: Any) -> Evidence:
        rows = self.model.bbox_head.flatten(*results)._asdict().items()
        return {name.replace("_", " "): each for name, each in rows if each is not None}


def _joined(parts: Sequence[Any]) -> Any:
    """The maps of several batches as those of one."""
    if isinstance(parts[0], tuple | list):
        return tuple(map(_joined, zip(*parts, strict=True)))
    return None if parts[0] is None else torch.cat(list(parts))
