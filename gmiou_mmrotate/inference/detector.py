"""A trained model that takes images of any size."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gmiou_mmrotate.checkpoints.loading import load_model
from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.merge import MERGE_IOU, merge_tiles
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.evaluation.metric import to_detections
from gmiou_mmrotate.fast.network import Inference, Network
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.inference.tiler import Prediction, Source, Tile, Tiler
from gmiou_mmrotate.parallel import default_workers, map_ahead, read_ahead

# A batch of about this many pixels keeps the device busy. More would only take memory.
_BATCH_PIXELS = {"cuda": 4 * 1024**2, "cpu": 512**2}
_MOST_TILES = 16
_MOST_THREADS = 4

_Step = tuple[Tile, Tensor] | Prediction


class Detector:
    """Tiles an image in memory, runs the tiles in batches and merges their detections.

    Args:
        checkpoint: A file written by `gmiou train`. Nothing in it is run.
        device: By default the GPU, if there is one.
        min_score: The score that a detection must exceed. By default the config's `score_thr`.
        gap: By how many pixels tiles overlap. By default 150, and at most half a tile.
        rates: The scales at which to look, as in `gmiou split`.
        merge_iou: The threshold of the NMS across tiles.
        bands: The bands and scaling for 16-bit and multi-band files.
        batch_size: Tiles a batch.
        precision: `"bf16"`, `"fp16"`, `"fp32"`, or `"auto"`: half on a GPU, fp32 on the CPU.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | torch.device | None = None,
        *,
        min_score: float | None = None,
        gap: int | None = None,
        rates: Sequence[float] = (1.0,),
        merge_iou: float = MERGE_IOU,
        bands: Bands = AUTOMATIC,
        batch_size: int | None = None,
        precision: str = "auto",
    ) -> None:
        for name, value in (("min_score", min_score or 0), ("merge_iou", merge_iou)):
            if not 0 <= value <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {value}")
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be positive, not {batch_size}")
        settings = FastSettings.parse({"precision": precision})
        self.device = _usable(device)
        self.model, self.description = load_model(checkpoint)
        self.classes = tuple(self.description.classes)
        if min_score is not None:
            self.model.bbox_head.test_cfg["score_thr"] = min_score
        fitting = _BATCH_PIXELS[self.device.type] // self.description.input_size**2
        self.batch_size = batch_size or min(max(fitting, 1), _MOST_TILES)
        # For decoding, merging and writing. On the CPU the network needs the cores.
        self.threads = min(default_workers(), _MOST_THREADS) if self.device.type == "cuda" else 1
        self._tiler = Tiler(self.description, gap, rates, bands)
        self._merge_iou = merge_iou
        self.model.to(self.device)
        with self._on_device():
            self._inference = Inference(Network(self.model, settings))

    def __call__(self, image: Source) -> Detections:
        """The detections, best first, in a file or in a uint8 array: grey, BGR or BGRA."""
        (prediction,) = self.predict([image])
        if prediction.error:
            raise prediction.error
        return prediction.detections

    def predict(
        self,
        images: Iterable[Source],
        *,
        previews: bool = False,
        on_tile: Callable[[Prediction], object] | None = None,
    ) -> Iterator[Prediction]:
        """A `Prediction` for each image in turn, with `error` set for one that cannot be read.

        Images are read ahead, and batches span them. `on_tile` is called after each tile.
        """
        if isinstance(images, str | Path | np.ndarray) and np.ndim(images) < 4:
            raise ValueError("predict takes several images: for one, call the detector itself")
        with closing(read_ahead(self._steps(images, previews), 2 * self.batch_size)) as steps:
            yield from map_ahead(self._merged, self._on_tiles(steps, on_tile), self.threads)

    def _on_tiles(
        self, steps: Iterable[_Step], on_tile: Callable[[Prediction], object] | None
    ) -> Iterator[Prediction]:
        """Each image with its tiles' detections, not yet merged."""
        parts: list[Detections] = []
        for group in _batched(steps, self.batch_size):
            found = iter(self._detect([step for step in group if isinstance(step, tuple)]))
            for step in group:
                if isinstance(step, Prediction):
                    if not step.error:
                        step.detections = Detections.concatenate(parts)
                    parts = []
                    yield step
                else:
                    parts.append(next(found))
                    if on_tile:
                        on_tile(step[0].of)

    def _on_device(self) -> torch.cuda.device_of:
        return torch.cuda.device_of(next(self.model.parameters()))

    def _steps(self, images: Iterable[Source], previews: bool) -> Generator[_Step, None, None]:
        with closing(self._tiler.stream(images, previews, self.threads)) as stream:
            for item in stream:
                if isinstance(item, Prediction):
                    yield item
                    continue
                pixels = torch.from_numpy(item.pixels)
                if self.device.type == "cuda":
                    with torch.cuda.device(self.device):
                        pixels = pixels.pin_memory()
                yield item, pixels.permute(2, 0, 1)

    def _detect(self, batch: list[tuple[Tile, Tensor]]) -> list[Detections]:
        if not batch:
            return []
        # A short batch is filled up on CUDA, so that one graph serves them all.
        filled = batch + batch[-1:] * (self.batch_size - len(batch)) * (self.device.type == "cuda")
        with self._on_device():
            results = self._inference(
                [pixels for _, pixels in filled], [(t.scale, t.scale) for t, _ in filled]
            )
        pairs = zip(batch, results, strict=False)
        return [to_detections(tile.name, self.classes, found) for (tile, _), found in pairs]

    def _merged(self, prediction: Prediction) -> Prediction:
        merged = merge_tiles(prediction.detections, self._merge_iou)
        ranked = merged.select((-merged.scores).argsort(kind="stable"))
        return replace(prediction, detections=replace(ranked, images=[prediction.name]))


def _batched(steps: Iterable[_Step], size: int) -> Iterator[list[_Step]]:
    """Runs of `size` tiles, with the ends of images among them. No end waits without need."""
    group: list[_Step] = []
    tiles = 0
    for step in steps:
        group.append(step)
        tiles += not isinstance(step, Prediction)
        if tiles in (0, size):
            yield group
            group, tiles = [], 0
    yield group


def _usable(name: str | torch.device | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in _BATCH_PIXELS:
        raise ValueError(f"device must be cpu, cuda or cuda:N, not {name}")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise GmiouError(f"there is no {device}: torch sees {count} GPU(s); choose the device cpu")
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())
