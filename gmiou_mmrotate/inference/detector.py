"""A trained model that takes images of any size."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.merge import MERGE_IOU
from gmiou_mmrotate.dota.merge.views import detect_in_views
from gmiou_mmrotate.inference.runtimes import Runtime, is_onnx
from gmiou_mmrotate.inference.slicer import Slicer
from gmiou_mmrotate.inference.tiler import Tile, Tiler

if TYPE_CHECKING:
    import torch


class Detector(Slicer):
    """A trained model, which tiles, scales and converts images as its training did.

    Args:
        checkpoint: A file written by `gmiou train` or by MMRotate, of which nothing is run, or an
            `.onnx` file of `gmiou export`, which needs no torch.
        device: By default the GPU, if there is one. ONNX runs on the CPU.
        config: The config of a checkpoint of MMRotate's. It is Python, and is run.
        min_score: The score that a detection must exceed. By default the config's `score_thr`.
        gap: By how many pixels tiles overlap. By default as in training.
        rates: The scales at which to look, as in `gmiou split`.
        merge_iou: The threshold of the NMS across tiles.
        bands: The bands and scaling for 16-bit and multi-band files. By default the training's.
        batch_size: Tiles a batch.
        precision: `"bf16"`, `"fp16"`, `"fp32"`, or `"auto"`: half on a GPU, and on a processor
            that has bf16. MMRotate's own heads and ONNX run in fp32.
        tta: Whether to look at each tile in all eight flips and quarter turns.

    Attributes:
        threshold: The score that gave the best F1 in validation, or None if the file has none.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: "str | torch.device | None" = None,
        *,
        config: str | Path | None = None,
        min_score: float | None = None,
        gap: int | None = None,
        rates: Sequence[float] = (1.0,),
        merge_iou: float = MERGE_IOU,
        bands: Bands = AUTOMATIC,
        batch_size: int | None = None,
        precision: str = "auto",
        tta: bool = False,
    ) -> None:
        for name, value in (("min_score", min_score or 0), ("merge_iou", merge_iou)):
            if not 0 <= value <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {value}")
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be positive, not {batch_size}")
        self.runtime = runtime = _load(checkpoint, device, config, min_score, batch_size, precision)
        self.classes, self.threshold = tuple(runtime.classes), runtime.threshold
        self._min_score, self._tta = min_score, tta
        tiler = Tiler(self.classes, runtime.framing, gap, rates, bands)
        super().__init__(self._detect, tiler, merge_iou, runtime.batch_size, runtime.threads)

    @property
    def tier(self) -> str:
        """How the network runs: "captured", "eager", "plain" or "onnx", as the first tile shows."""
        return self.runtime.tier

    def _stage(self, tile: Tile) -> Tile:
        return tile._replace(pixels=self.runtime.stage(tile.pixels))

    def _detect(self, tiles: list[Tile]) -> list[Detections]:
        images, scales = [tile.pixels for tile in tiles], [tile.scale for tile in tiles]
        detect = partial(self.runtime.detect, scales=scales)
        found = detect_in_views(detect, images, scales) if self._tta else detect(images)
        if self._min_score is not None:
            # Voting takes weaker boxes in, and fusing views lowers scores, as do FCOS and ATSS.
            found = [each.select(each.scores > self._min_score) for each in found]
        return [replace(each, images=[tile.name]) for each, tile in zip(found, tiles, strict=True)]


def _load(
    path: str | Path,
    device: "str | torch.device | None",
    config: str | Path | None,
    min_score: float | None,
    batch_size: int | None,
    precision: str,
) -> Runtime:
    """Each runtime is imported only here, since a user may have installed just the other."""
    if not is_onnx(path):
        from gmiou_mmrotate.inference.runtimes.checkpoint import CheckpointRuntime

        return CheckpointRuntime(path, device, config, min_score, batch_size, precision)
    from gmiou_mmrotate.inference.runtimes.onnx import OnnxRuntime

    if config:
        raise ValueError("an ONNX file holds its model, and takes no config")
    if str(device or "cpu") != "cpu":
        raise ValueError(f"the device {device} needs the checkpoint: ONNX runs on the CPU")
    if precision not in ("auto", "fp32"):
        raise ValueError(f"precision {precision} needs the checkpoint: ONNX runs in fp32")
    return OnnxRuntime(path, min_score, batch_size)
