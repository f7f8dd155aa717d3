"""A detector's network as the fast path runs it, in training and in inference alike."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.batches import Padding
from gmiou_mmrotate.fast.graphs import Graphed
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.models.head import GMIoURetinaHead, Outputs, sizes_of
from gmiou_mmrotate.models.postprocess import Candidates, suppress


class Network:
    """From uint8 BGR images to the head's rows, channels-last and in mixed precision.

    `model` is a single-stage detector with our head, already on its device.
    """

    def __init__(self, model: Any, settings: FastSettings) -> None:
        if not isinstance(getattr(model, "bbox_head", None), GMIoURetinaHead):
            raise GmiouError("the fast path needs GMIoURetinaHead: set fast=False for other heads")
        self.model = model.to(memory_format=torch.channels_last)
        self.head = model.bbox_head
        self.device = next(model.parameters()).device
        self.settings = settings.on(self.device)
        preprocessor = model.data_preprocessor
        self._reverses_channels = preprocessor._channel_conversion
        zeros = torch.zeros(3, 1, 1, device=self.device)
        self._mean = zeros + getattr(preprocessor, "mean", 0)
        self._std = zeros + getattr(preprocessor, "std", 1)
        # The colour that normalises to the preprocessor's own padding.
        colour = (self._mean + preprocessor.pad_value * self._std).round().clamp(0, 255).flatten()
        colour = colour.flip(0) if self._reverses_channels else colour
        self.padding = Padding(preprocessor.pad_size_divisor, tuple(colour.int().tolist()))

    def __call__(self, images: Tensor) -> Outputs:
        pixels = images.flip(1) if self._reverses_channels else images
        pixels = ((pixels - self._mean) / self._std).contiguous(memory_format=torch.channels_last)
        with self.settings.autocast(self.device):
            maps = self.head(self.model.extract_feat(pixels))
        if sizes_of(maps[0]) != self.head.map_sizes(*images.shape[2:]):
            raise GmiouError(
                "the feature maps do not follow anchor_generator.strides: correct the strides, "
                "raise pad_size_divisor or set fast=False"
            )
        return self.head.flatten(*maps)

    def anchors(self, images: Tensor) -> Tensor:
        return self.head.anchors(self.head.map_sizes(*images.shape[2:]), self.device)


class Inference:
    """Detections for a batch, with every step on the device. The model must be in eval mode."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._candidates = Graphed(self._propose) if network.settings.graph else self._propose

    @torch.no_grad()
    def __call__(
        self, images: Sequence[Tensor], scale_factors: list[tuple[float, float]] | None = None
    ) -> list[InstanceData]:
        """`images` are `(3, H, W)` uint8 BGR; `scale_factors` undo their resizing."""
        network = self._network
        on_device = [image.to(network.device, non_blocking=True) for image in images]
        batch = torch.stack(network.padding(on_device))
        candidates = self._candidates(batch, network.anchors(batch))
        return suppress(candidates, network.head.num_classes, network.head.test_cfg, scale_factors)

    def _propose(self, images: Tensor, anchors: Tensor) -> Candidates:
        head = self._network.head
        sizes = head.map_sizes(*images.shape[2:])
        return head.candidates(self._network(images), anchors, sizes, head.test_cfg["nms_pre"])
