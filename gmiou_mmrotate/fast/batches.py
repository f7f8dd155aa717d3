"""Training batches, packed in the loader's workers so that the main process only copies them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.models.targets import Objects


@dataclass(frozen=True)
class Padding:
    """Brings uint8 images to one size, a multiple of `divisor`, with `colour` below and right."""

    divisor: int
    colour: tuple[int, ...]

    def __call__(self, images: Sequence[Tensor]) -> list[Tensor]:
        if images[0].dtype != torch.uint8:
            raise GmiouError("the fast path takes uint8 images: drop to_float32, or set fast=False")
        sides = (max(image.shape[axis] for image in images) for axis in (1, 2))
        size = tuple(side + -side % self.divisor for side in sides)
        return [image if image.shape[1:] == size else self._pad(image, size) for image in images]

    def _pad(self, image: Tensor, size: tuple[int, ...]) -> Tensor:
        canvas = image.new_tensor(self.colour)[:, None, None].repeat(1, *size)
        canvas[:, : image.shape[1], : image.shape[2]] = image
        return canvas


@dataclass(frozen=True)
class Batch:
    """`(B, 3, H, W)` uint8 images, the fields of their `Objects`, and their files."""

    images: Tensor
    objects: Sequence[Any]
    paths: list[str]

    def pin_memory(self) -> "Batch":
        objects = [torch.as_tensor(field).pin_memory() for field in self.objects]
        return replace(self, images=self.images.pin_memory(), objects=objects)

    def to(self, device: torch.device) -> tuple[Tensor, Objects]:
        fields = (torch.as_tensor(field).to(device, non_blocking=True) for field in self.objects)
        return self.images.to(device, non_blocking=True), Objects(*fields)


def collate(items: Sequence[dict], padding: Padding) -> Batch:
    samples = [item["data_samples"] for item in items]
    objects = Objects.pack(
        [sample.gt_instances for sample in samples],
        [sample.get("ignored_instances") for sample in samples],
    )
    return Batch(
        images=default_collate(padding([item["inputs"] for item in items])),
        # Arrays travel in the worker's pipe; each tensor would cost a shared-memory handshake.
        objects=[field.numpy() for field in objects],
        paths=[str(sample.get("img_path")) for sample in samples],
    )
