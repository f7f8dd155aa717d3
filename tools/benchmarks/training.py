"""The training step and inference beside stock MMRotate's: RetinaNet-R50 on 1024 px tiles.

Weights, pixels and boxes are random. Both sides start from a loader's batch in host memory.
"""

import gc
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mmrotate
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData
from torch import Tensor

from gmiou_mmrotate.engine.config import load_config
from tools.benchmarks import mmcv_ops
from tools.benchmarks.timing import Row, median_ms

STOCK = Path(mmrotate.__path__[0]) / ".mim"
STOCK_KFIOU = STOCK / "configs/kfiou/rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota.py"
STOCK_L1 = STOCK / "configs/rotated_retinanet/rotated-retinanet-hbox-le90_r50_fpn_1x_dota.py"
OURS = "gmiou_retinanet_dcl"
# (tiles, objects a tile): the target ratio.
STEPS = {(2, 30): 10, (2, 300): 10, (2, 2000): 25, (8, 30): 6}
_BURST = 10


def tile_size(device: str) -> int:
    """On the CPU this benchmark is only a rehearsal."""
    return 1024 if device == "cuda" else 128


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


def plain_stepper(cfg: Config, device: str) -> Callable[[list[dict]], Callable[[], object]]:
    """MMEngine's own step."""
    model = build_model(cfg, device)
    cfg.optim_wrapper.optimizer.lr = 1e-6
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    return lambda items: lambda: model.train_step(pseudo_collate(items), wrapper)


class FastStepper:
    """Our step, on a new model."""

    def __init__(self, device: str, **settings: Any) -> None:
        from gmiou_mmrotate.fast.step import FastModel, TrainStep

        from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
        from gmiou_mmrotate.fast.settings import FastSettings

        cfg = load_config(OURS)
        cfg.optim_wrapper.optimizer.lr = 1e-6
        model = FastModel(build_model(cfg, device), FastSettings.parse({**cfg.fast, **settings}))
        self.network = model.network
        self.wrapper = build_optim_wrapper(model, {**cfg.optim_wrapper, "type": FusedOptimWrapper})
        self.step = TrainStep(self.network, self.wrapper)

    def __call__(self, items: list[dict]) -> Callable[[], object]:
        from gmiou_mmrotate.fast.batches import collate

        batch = collate(items, self.network.padding)
        batch = batch.pin_memory() if self.network.device.type == "cuda" else batch
        return lambda: self.step(batch)

    def floor(self, items: list[dict]) -> Callable[[], object]:
        """The same network and update, with no copy, no assignment and a trivial loss."""
        from gmiou_mmrotate.fast.graphs import Graphed

        images = torch.stack([item["inputs"] for item in items]).to(self.network.device)
        settings = self.network.settings
        network = self.network.__call__
        network = torch.compile(network, dynamic=False) if settings.compile else network

        def passes() -> None:
            loss = sum(rows.square().mean() for rows in network(images))
            self.wrapper.add_gradients(torch.autograd.grad(loss, self.wrapper.parameters))

        replay = Graphed(passes) if settings.graph else passes
        return lambda: (replay(), self.wrapper.finish_iteration())


def measure(work: Callable[[], object], device: str, burst: int = 1) -> tuple[float, float | None]:
    """Milliseconds a call, and peak MiB. Calls come in bursts, as they do in training."""
    work(), work()
    if device != "cuda":
        return median_ms(work, device, warm_up=0), None
    # After cuDNN's search and before the capture, whose memory a replay would not show.
    torch.cuda.reset_peak_memory_stats()
    work()
    time = median_ms(lambda: [work() for _ in range(burst)], device, seconds=1, warm_up=0) / burst
    return time, torch.cuda.max_memory_allocated() / 2**20


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _require_same_class_loss(device: str) -> None:
    """The two sides' box losses differ by design; assignment and the class loss must not."""
    stock = build_model(Config.fromfile(STOCK_KFIOU), device)
    ours = build_model(load_config("kfiou_retinanet"), device, like=stock)
    items = random_items(2, 30, tile_size(device))
    torch.backends.cudnn.benchmark = False
    with torch.no_grad():
        theirs, mine = (
            m(**m.data_preprocessor(pseudo_collate(items), True), mode="loss")
            for m in (stock, ours)
        )
    torch.testing.assert_close(mine["loss_cls"], sum(theirs["loss_cls"]), rtol=0.01, atol=0)


def _stock_with_our_parts() -> Config:
    cfg = Config.fromfile(STOCK_KFIOU)
    cfg.model.bbox_head.loss_bbox = dict(type="GMIoULoss", loss_weight=5.0)
    cfg.model.train_cfg.assigner = dict(type="RotatedMaxIoUAssigner", overlap="horizontal")
    return cfg


def _time_plain(cfg: Config, device: str, cases: Any) -> dict:
    stepper = plain_stepper(cfg, device)
    times = {
        case: measure(stepper(random_items(*case, tile_size(device))), device) for case in cases
    }
    del stepper
    free_memory()
    return times


def _time_fast(device: str, case: tuple[int, int], floor: bool, **settings: Any) -> tuple:
    stepper, items = FastStepper(device, **settings), random_items(*case, tile_size(device))
    time, memory = measure(stepper(items), device, _BURST)
    floor_time = measure(stepper.floor(items), device, _BURST)[0] if floor else None
    del stepper
    free_memory()
    return time, memory, floor_time


def step_rows(device: str) -> Iterator[Row]:
    stock: dict = dict.fromkeys(STEPS, (None, None))
    if has_peer := mmcv_ops.is_compiled():
        _require_same_class_loss(device)
        free_memory()
        stock = _time_plain(Config.fromfile(STOCK_KFIOU), device, STEPS)

    def row(
        case: tuple, note: str, peer: str, theirs: tuple, ours: tuple, target: Any = None
    ) -> Row:
        work = f"Step, {case[0]} tiles of {case[1]:,} objects{note}"
        return Row(work, peer, theirs[0], ours[0], target, theirs[1], *ours[1:])

    fast = {}
    for case, target in STEPS.items():
        fast[case] = _time_fast(device, case, floor=case[1] == 30)
        yield row(case, "", "KFIoU", stock[case], fast[case], target)
    usual, large = (2, 30), (8, 30)
    uncompiled = _time_fast(device, usual, floor=True, compile=False)
    yield row(usual, ", `fast.compile=False`", "KFIoU", stock[usual], uncompiled)
    if not has_peer:
        return
    for case, swapped in _time_plain(_stock_with_our_parts(), device, [usual, (2, 2000)]).items():
        yield row(case, ", stock with our assigner and loss", "KFIoU", stock[case], swapped)
    if device == "cuda":
        cfg = Config.fromfile(STOCK_L1)
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
        for case, theirs in _time_plain(cfg, device, [usual, large]).items():
            yield row(case, "", "L1, mixed precision", theirs, fast[case])


def detecting_pair(device: str) -> tuple[Any, Any]:
    """Stock and ours on the same weights, which pass some thousands of boxes a tile to NMS."""
    stock = build_model(Config.fromfile(STOCK_KFIOU), device).eval()
    head, items = stock.bbox_head, random_items(1, 0, tile_size(device))
    with torch.no_grad():
        pixels = stock.data_preprocessor(pseudo_collate(items))["inputs"]
        head.retina_cls.bias.zero_()
        logits = torch.cat([level.flatten() for level in stock(pixels, mode="tensor")[0]])
        head.retina_cls.weight /= logits.std()
        cut = (logits / logits.std()).topk(len(logits) // 1000).values[-1]
        head.retina_cls.bias += math.log(0.05 / 0.95) - cut
    return stock, build_model(load_config(OURS), device, like=stock).eval()


def inference_rows(device: str) -> Iterator[Row]:
    from gmiou_mmrotate.fast.step import FastModel

    from gmiou_mmrotate.fast.settings import FastSettings

    stock, ours = detecting_pair(device)
    fast = FastModel(ours, FastSettings())
    for tiles in (1, 8):
        data = pseudo_collate(random_items(tiles, 0, tile_size(device)))
        pinned = [image.pin_memory() if device == "cuda" else image for image in data["inputs"]]
        sides = {
            "ours": lambda data=data, pinned=pinned: fast.test_step({**data, "inputs": pinned})
        }
        if mmcv_ops.is_compiled():
            sides["stock"] = torch.no_grad()(lambda data=data: stock.test_step(data))
        best, times = {}, {"stock": None}
        for name, work in sides.items():
            torch.backends.cudnn.benchmark = name == "ours"
            best[name] = work()[0].pred_instances.scores[:10]
            times[name] = measure(work, device)[0] / tiles
        if "stock" in best:
            torch.testing.assert_close(best["ours"], best["stock"], rtol=0.2, atol=0)
        work = f"Inference, a tile, in batches of {tiles}"
        yield Row(work, "KFIoU", times["stock"], times["ours"], 5)


def rows(device: str) -> Iterator[Row]:
    yield from step_rows(device)
    yield from inference_rows(device)
