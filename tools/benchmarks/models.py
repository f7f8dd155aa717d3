"""The models and batches of the training and inference benchmarks: RetinaNet-R50, all random."""

import gc
import logging
import math
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import mmrotate
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData
from torch import Tensor

from gmiou_mmrotate.engine.config import load_config
from gmiou_mmrotate.fast.cpu.host import has_bf16
from tools.benchmarks import mmcv_ops
from tools.benchmarks.timing import REHEARSAL, median_ms

STOCK = Path(mmrotate.__path__[0]) / ".mim"
STOCK_KFIOU = STOCK / "configs/kfiou/rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota.py"
STOCK_L1 = STOCK / "configs/rotated_retinanet/rotated-retinanet-hbox-le90_r50_fpn_1x_dota.py"
OURS = "gmiou_retinanet_dcl"
TILE = 128 if REHEARSAL else 1024


def cpu_target(device: str) -> float | None:
    """The ratio to the plain path that a CPU should reach."""
    return None if device == "cuda" else 2 if has_bf16() else 1.25


def random_boxes(count: int, size: int, rng: torch.Generator) -> Tensor:
    x, y, length, aspect, angle = torch.rand(5, count, generator=rng)
    w = 16 * 12**length
    return torch.stack((x * size, y * size, w, w / (1 + 3 * aspect), (angle - 0.5) * math.pi), 1)


def random_items(tiles: int, objects: int, size: int) -> list[dict]:
    from mmdet.structures import DetDataSample
    from mmrotate.structures.bbox import RotatedBoxes

    rng, items = torch.Generator().manual_seed(0), []
    for _ in range(tiles):
        sample = DetDataSample(metainfo=dict(img_shape=(size, size), scale_factor=(1, 1)))
        sample.gt_instances = InstanceData(
            bboxes=RotatedBoxes(random_boxes(objects, size, rng)),
            labels=torch.randint(15, (objects,), generator=rng),
        )
        image = torch.randint(256, (3, size, size), generator=rng, dtype=torch.uint8)
        items.append(dict(inputs=image, data_samples=sample))
    return items


def build_model(cfg: Config, device: str, like: Any = None) -> Any:
    init_default_scope("mmrotate")
    cfg.model.backbone.init_cfg = None
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    if like is None:
        model.init_weights()
    else:
        model.load_state_dict(like.state_dict(), strict=False)
    torch.backends.cudnn.benchmark = cfg.env_cfg.cudnn_benchmark
    return model.to(device).train()


def detecting_pair(device: str) -> tuple[Any, Any]:
    """Stock and ours on the same weights, which pass some thousands of boxes a tile to NMS."""
    stock = build_model(Config.fromfile(STOCK_KFIOU), device).eval()
    head, items = stock.bbox_head, random_items(1, 0, min(TILE, 512))
    with torch.no_grad():
        pixels = stock.data_preprocessor(pseudo_collate(items))["inputs"]
        head.retina_cls.bias.zero_()
        logits = torch.cat([level.flatten() for level in stock(pixels, mode="tensor")[0]])
        head.retina_cls.weight /= logits.std()
        cut = (logits / logits.std()).topk(len(logits) // 1000).values[-1]
        head.retina_cls.bias += math.log(0.05 / 0.95) - cut
    return stock, build_model(load_config(OURS), device, like=stock).eval()


def measure(work: Callable[[], object], device: str, burst: int = 1) -> tuple[float, float | None]:
    """Milliseconds a call, and the MiB reserved on a GPU. There, calls come in bursts."""
    work()
    if device != "cuda":
        # Three calls at the least, however long one takes.
        return sorted(median_ms(work, device, warm_up=0) for _ in range(3))[1], None
    work()
    torch.cuda.empty_cache()  # of what cuDNN's search took
    torch.cuda.reset_peak_memory_stats()
    time = median_ms(lambda: [work() for _ in range(burst)], device, seconds=1) / burst
    return time, torch.cuda.max_memory_reserved() / 2**20


def apart(device: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function(device, *arguments)` so that it leaves the next call nothing.

    On the CPU that takes a process, since the fast path tunes the memory allocator.
    """
    if device == "cuda":
        try:
            return function(device, *arguments)
        finally:
            gc.collect()
            torch.cuda.empty_cache()
    built = Path(import_module("mmcv._ext").__spec__.origin)
    with ProcessPoolExecutor(1, get_context("spawn"), _start, (built,)) as pool:
        return pool.submit(function, device, *arguments).result()


def _start(built: Path) -> None:
    logging.disable(logging.INFO)
    if built.name.startswith(mmcv_ops.NAME):
        mmcv_ops.use(built.parent)
