"""A checkpoint's model under torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from gmiou_mmrotate.checkpoints.loading import last_head, load_model
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.engine.config import load_config
from gmiou_mmrotate.engine.config.stock import describe_foreign
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.evaluation.samples import blank_sample, to_detections
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.inference.runtimes import MOST_TILES, candidate_score
from gmiou_mmrotate.models.head import GMIoURetinaHead
from gmiou_mmrotate.models.postprocess import Thresholds
from gmiou_mmrotate.parallel import default_workers

# A batch of about this many pixels keeps the device busy. More would only take memory.
_BATCH_PIXELS = {"cuda": 4 * 1024**2, "cpu": 512**2}
_MOST_THREADS = 4


class CheckpointRuntime:
    """A `Runtime`. The arguments are `Detector`'s."""

    def __init__(
        self,
        checkpoint: str | Path,
        device: str | torch.device | None,
        config: str | Path | None,
        min_score: float | None,
        batch_size: int | None,
        precision: str,
    ) -> None:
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
        if ours:
            limits = Thresholds.parse(head.test_cfg)
            min_score = candidate_score(limits.score_thr, min_score, limits.vote_iou)
        if min_score is not None:
            head.test_cfg["score_thr"] = min_score
        self.classes: Sequence[str] = self.description.classes
        self.framing, self.threshold = self.description.framing, self.description.threshold
        fitting = _BATCH_PIXELS[self.device.type] // self.framing.input_size**2
        self.batch_size = batch_size or min(max(fitting, 1), MOST_TILES)
        # On the CPU the network needs the cores.
        self.threads = min(default_workers(), _MOST_THREADS) if self.device.type == "cuda" else 1
        self.model.to(self.device)
        with self._on_device():
            self.fast = FastModel(self.model, settings, announce=False) if ours else None

    @property
    def tier(self) -> str:
        return self.fast.inference.tier.value if self.fast else "plain"

    def _on_device(self) -> torch.cuda.device_of:
        return torch.cuda.device_of(next(self.model.parameters()))

    def stage(self, pixels: np.ndarray) -> np.ndarray:
        if self.device.type != "cuda":
            return pixels
        with torch.cuda.device(self.device):
            return torch.from_numpy(pixels).pin_memory().numpy()

    def detect(self, tiles: Sequence[np.ndarray], scales: Sequence[float]) -> list[Detections]:
        batch = list(zip(tiles, scales, strict=True))
        # A short batch is filled up on CUDA, so that one graph serves them all.
        captures = self.device.type == "cuda" and self.fast is not None
        filled = batch + batch[-1:] * (self.batch_size - len(batch)) * captures
        images = [torch.from_numpy(pixels).permute(2, 0, 1) for pixels, _ in filled]
        samples = [blank_sample(*tile) for tile in filled]
        with self._on_device(), torch.no_grad():
            samples = (self.fast or self.model).test_step(dict(inputs=images, data_samples=samples))
        return [
            to_detections("tile", self.classes, s.pred_instances) for s in samples[: len(batch)]
        ]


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
