"""Training batches, packed in the loader's workers so that the main process only copies them."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from gmiou_mmrotate.models.targets import Objects


@dataclass(frozen=True)
class Padding:
    """Brings images to one size, a multiple of `divisor`, with `colour` below and right."""

    divisor: int
    colour: tuple[int, ...]

    def __call__(self, images: Sequence[Tensor]) -> list[Tensor]:
        sides = (max(image.shape[axis] for image in images) for axis in (1, 2))
        size = tuple(side + -side % self.divisor for side in sides)
        return [image if image.shape[1:] == size else self._pad(image, size) for image in images]

    def _pad(self, image: Tensor, size: tuple[int, ...]) -> Tensor:
        canvas = image.new_empty(len(image), *size)
        canvas[:] = image.new_tensor(self.colour)[:, None, None]
        canvas[:, : image.shape[1], : image.shape[2]] = image
        return canvas


@dataclass
class Batch:
    """`(B, 3, H, W)` padded images, the fields of their `Objects`, and their files.

    A hook can also read and change it as mmdet's dict of `inputs` and `data_samples`.
    """

    images: Tensor
    objects: Sequence[Any]
    paths: list[str]
    sizes: list[tuple[int, ...]]
    samples: list | bytes
    opened: dict | None = None

    @classmethod
    def pack(cls, data: dict, padding: Padding) -> "Batch":
        samples = list(data["data_samples"])
        objects = Objects.pack(
            [sample.gt_instances for sample in samples],
            [sample.get("ignored_instances") for sample in samples],
        )
        # Arrays and bytes travel in a worker's pipe; each tensor would cost a handshake.
        return cls(
            images=default_collate(padding(list(data["inputs"]))),
            objects=[field.cpu().numpy() for field in objects],
            paths=[str(sample.get("img_path")) for sample in samples],
            sizes=[tuple(image.shape[1:]) for image in data["inputs"]],
            samples=pickle.dumps(samples) if get_worker_info() else samples,
        )

    def unpack(self) -> dict:
        """The batch as the plain step takes it."""
        pairs = zip(self.images, self.sizes, strict=True)
        samples = pickle.loads(self.samples) if isinstance(self.samples, bytes) else self.samples
        inputs = [image[:, :height, :width] for image, (height, width) in pairs]
        return self.opened or dict(inputs=inputs, data_samples=samples)

    def __getitem__(self, key: str) -> Any:
        self.opened = self.unpack()
        return self.opened[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.opened = {**self.unpack(), key: value}

    def pin_memory(self) -> "Batch":
        objects = [torch.as_tensor(field).pin_memory() for field in self.objects]
        return replace(self, images=self.images.pin_memory(), objects=objects)

    def to(self, device: torch.device) -> tuple[Tensor, Objects]:
        fields = (torch.as_tensor(field).to(device, non_blocking=True) for field in self.objects)
        return self.images.to(device, non_blocking=True), Objects(*fields)


def collate(items: Sequence[dict], padding: Padding) -> Batch:
    return Batch.pack(pseudo_collate(items), padding)
