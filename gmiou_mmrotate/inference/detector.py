"""A trained model that takes images of any size."""

from collections.abc import Sequence
from pathlib import Path

import torch
from mmdet.structures import DetDataSample

from gmiou_mmrotate.checkpoints.loading import last_head, load_model
from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.merge import MERGE_IOU
from gmiou_mmrotate.engine.config import load_config
from gmiou_mmrotate.engine.config.stock import describe_foreign
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.evaluation.samples import to_detections
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.inference.slicer import Slicer
from gmiou_mmrotate.inference.tiler import Tile, Tiler
from gmiou_mmrotate.models.head import GMIoURetinaHead
from gmiou_mmrotate.parallel import default_workers

# A batch of about this many pixels keeps the device busy. More would only take memory.
_BATCH_PIXELS = {"cuda": 4 * 1024**2, "cpu": 512**2}
_MOST_TILES = 16
_MOST_THREADS = 4


class Detector(Slicer):
    """A checkpoint's model, which tiles, scales and converts images as its training did.

    Args:
        checkpoint: A file written by `gmiou train`, or by MMRotate. Nothing in it is run.
        device: By default the GPU, if there is one.
        config: The config of a checkpoint of MMRotate's. It is Python, and is run.
        min_score: The score that a detection must exceed. By default the config's `score_thr`.
        gap: By how many pixels tiles overlap. By default as in training.
        rates: The scales at which to look, as in `gmiou split`.
        merge_iou: The threshold of the NMS across tiles.
        bands: The bands and scaling for 16-bit and multi-band files. By default the training's.
        batch_size: Tiles a batch.
        precision: `"bf16"`, `"fp16"`, `"fp32"`, or `"auto"`: half on a GPU, and on a processor
            that has bf16. MMRotate's own heads run in fp32.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | torch.device | None = None,
        *,
        config: str | Path | None = None,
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
        from_config = describe_foreign(load_config(str(config))) if config else None
        self.model, self.description = load_model(checkpoint, from_config)
        head = last_head(self.model)
        ours = isinstance(head, GMIoURetinaHead)
        if not ours and precision not in ("auto", "fp32"):
            raise ValueError(
                f"precision {precision} needs GMIoURetinaHead: this model runs in fp32"
            )
        self.classes = tuple(self.description.classes)
        self._min_score = None if ours else min_score
        if min_score is not None:
            head.test_cfg["score_thr"] = min_score
        framing = self.description.framing
        fitting = _BATCH_PIXELS[self.device.type] // framing.input_size**2
        super().__init__(
            self._detect,
            Tiler(self.classes, framing, gap, rates, bands),
            merge_iou,
            batch_size or min(max(fitting, 1), _MOST_TILES),
            # On the CPU the network needs the cores.
            threads=min(default_workers(), _MOST_THREADS) if self.device.type == "cuda" else 1,
        )
        self.model.to(self.device)
        with self._on_device():
            self._fast = FastModel(self.model, settings, announce=False) if ours else None

    @property
    def tier(self) -> str:
        """How the network runs: "captured", "eager" or "plain". It is checked on the first tile."""
        return self._fast.inference.tier.value if self._fast else "plain"

    def _on_device(self) -> torch.cuda.device_of:
        return torch.cuda.device_of(next(self.model.parameters()))

    def _stage(self, tile: Tile) -> Tile:
        if self.device.type != "cuda":
            return tile
        with torch.cuda.device(self.device):
            return tile._replace(pixels=torch.from_numpy(tile.pixels).pin_memory().numpy())

    def _detect(self, tiles: list[Tile]) -> list[Detections]:
        batch = [(tile, torch.from_numpy(tile.pixels).permute(2, 0, 1)) for tile in tiles]
        # A short batch is filled up on CUDA, so that one graph serves them all.
        captures = self.device.type == "cuda" and self._fast is not None
        filled = batch + batch[-1:] * (self.batch_size - len(batch)) * captures
        samples = [DetDataSample(metainfo=_meta(tile)) for tile, _ in filled]
        with self._on_device(), torch.no_grad():
            images = [image for _, image in filled]
            samples = (self._fast or self.model).test_step(
                dict(inputs=images, data_samples=samples)
            )
        pairs = zip(tiles, samples, strict=False)
        found = [to_detections(tile.name, self.classes, s.pred_instances) for tile, s in pairs]
        if self._min_score is None:
            return found
        # FCOS and ATSS lower a score by its centredness after they have applied their threshold.
        return [each.select(each.scores > self._min_score) for each in found]


def _meta(tile: Tile) -> dict:
    shape = tile.pixels.shape[:2]
    original = tuple(round(side / tile.scale) for side in shape)
    return dict(img_shape=shape, ori_shape=original, scale_factor=(tile.scale, tile.scale))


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
