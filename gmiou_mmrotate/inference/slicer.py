"""Running any model on images of any size: tile, detect in batches, merge."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.merge import MERGE_IOU, merge_tiles
from gmiou_mmrotate.inference.tiler import ImageSource, Prediction, Tile, Tiler
from gmiou_mmrotate.parallel import map_ahead, read_ahead


class Slicer:
    """Tiles an image in memory, runs the tiles in batches and merges their detections.

    Args:
        detect: The model. It takes up to `batch_size` tiles, and gives each one's detections under
            the tile's name, divided by the tile's scale.
        tiler: Cuts the images for that model.
        merge_iou: The threshold of the NMS across tiles.
        threads: For decoding and merging.
    """

    def __init__(
        self,
        detect: Callable[[list[Tile]], Sequence[Detections]],
        tiler: Tiler,
        merge_iou: float = MERGE_IOU,
        batch_size: int = 1,
        threads: int = 1,
    ) -> None:
        self._detect_tiles, self._tiler, self._merge_iou = detect, tiler, merge_iou
        self.batch_size, self.threads = batch_size, threads

    def __call__(self, image: ImageSource) -> Detections:
        """The detections, best first, in a file or in a uint8 array: grey, BGR or BGRA."""
        (prediction,) = self.predict([image])
        if prediction.error:
            raise prediction.error
        return prediction.detections

    def predict(
        self,
        images: Iterable[ImageSource],
        *,
        previews: bool = False,
        on_tile: Callable[[Prediction], object] | None = None,
    ) -> Iterator[Prediction]:
        """A `Prediction` for each image in turn, with `error` set for one that cannot be read.

        Images are read ahead, and batches span them. `on_tile` is called after each tile.
        """
        if isinstance(images, str | Path | np.ndarray) and np.ndim(images) < 4:
            raise ValueError("predict takes several images: for one, call the detector itself")
        with closing(read_ahead(self._read(images, previews), 2 * self.batch_size)) as steps:
            yield from map_ahead(self._merged, self._on_tiles(steps, on_tile), self.threads)

    def _read(
        self, images: Iterable[ImageSource], previews: bool
    ) -> Generator[Tile | Prediction, None, None]:
        with closing(self._tiler.stream(images, previews, self.threads)) as stream:
            for step in stream:
                yield self._stage(step) if isinstance(step, Tile) else step

    def _stage(self, tile: Tile) -> Tile:
        """Runs in the reading thread, for a subclass to ready a tile for its device."""
        return tile

    def _on_tiles(
        self, steps: Iterable[Tile | Prediction], on_tile: Callable[[Prediction], object] | None
    ) -> Iterator[Prediction]:
        """Each image with its tiles' detections, not yet merged."""
        parts: list[Detections] = []
        for group in _batched(steps, self.batch_size):
            tiles = [step for step in group if isinstance(step, Tile)]
            found = iter(self._detect_tiles(tiles) if tiles else ())
            for step in group:
                if isinstance(step, Prediction):
                    if not step.error:
                        step.detections = Detections.concatenate([step.detections, *parts])
                    parts = []
                    yield step
                else:
                    part = next(found)
                    parts.append(part if step.valid is None else part.on_data(step.valid))
                    if on_tile:
                        on_tile(step.of)

    def _merged(self, prediction: Prediction) -> Prediction:
        merged = merge_tiles(prediction.detections, self._merge_iou)
        ranked = merged.select((-merged.scores).argsort(kind="stable"))
        return replace(prediction, detections=replace(ranked, images=[prediction.name]))


def _batched(steps: Iterable[Tile | Prediction], size: int) -> Iterator[list[Tile | Prediction]]:
    """Runs of `size` tiles, with the ends of images among them. No end waits without need."""
    group: list[Tile | Prediction] = []
    tiles = 0
    for step in steps:
        group.append(step)
        tiles += not isinstance(step, Prediction)
        if tiles in (0, size):
            yield group
            group, tiles = [], 0
    yield group
