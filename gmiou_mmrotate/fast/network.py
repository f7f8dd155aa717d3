"""A detector's network as the fast path runs it, in training and in inference alike."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gmiou_mmrotate.fast.batches import Padding
from gmiou_mmrotate.fast.cpu.convolutions import find_pairs, quicker_forwards
from gmiou_mmrotate.fast.patching import patched
from gmiou_mmrotate.fast.settings import FastSettings


class Network:
    """From BGR images, as they were loaded, to the head's maps: channels-last, in mixed precision.

    `model` is a single-stage detector with mmdet's preprocessor, already on its device.
    """

    def __init__(self, model: Any, settings: FastSettings) -> None:
        self.model = model.to(memory_format=torch.channels_last)
        self.device = next(model.parameters()).device
        self.settings = settings.on(self.device)
        self._pairs: tuple[list[nn.Module], dict] = [], {}
        self._forwards: dict = {}
        preprocessor = model.data_preprocessor
        # The colour that normalises to the preprocessor's own padding.
        mean, std = (torch.as_tensor(each) for each in self._normalisation())
        colour = (mean + preprocessor.pad_value * std).round().clamp(0, 255).flatten()
        colour = colour.flip(0) if preprocessor._channel_conversion else colour
        self.padding = Padding(preprocessor.pad_size_divisor, tuple(colour.int().tolist()))

    def _normalisation(self) -> tuple[Any, Any]:
        preprocessor = self.model.data_preprocessor
        return getattr(preprocessor, "mean", 0.0), getattr(preprocessor, "std", 1.0)

    def __call__(self, images: Tensor) -> tuple:
        mean, std = self._normalisation()
        pixels = images.flip(1) if self.model.data_preprocessor._channel_conversion else images
        pixels = pixels.contiguous(memory_format=torch.channels_last).float()
        with self.settings.autocast(self.device):
            return self.model.bbox_head(self.model.extract_feat((pixels - mean) / std))

    def tuned(self, images: Tensor) -> AbstractContextManager:
        """On the CPU, the model's convolutions are quicker within this block."""
        if self.device.type != "cpu":
            return nullcontext()
        if (modules := list(self.model.modules())) != self._pairs[0]:
            with in_eval_mode(self.model), torch.random.fork_rng(devices=[]):
                self._pairs = modules, self._find_pairs(images[:1])
        in_float32 = self.settings.precision == "fp32"
        return patched(quicker_forwards(self.model, self._pairs[1], in_float32, self._forwards))

    def _find_pairs(self, image: Tensor) -> dict:
        side = max(self.padding.divisor, 64)
        try:
            return find_pairs(self.model, lambda: self(image[..., :side, :side]))
        except Exception:  # some backbones take one size only
            return find_pairs(self.model, lambda: self(image))


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Afterwards each module is back in its own mode, whoever had set that."""
    modes = [(module, module.training) for module in model.modules()]
    for module, _ in modes:
        module.training = False
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode
