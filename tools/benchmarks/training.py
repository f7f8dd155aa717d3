"""The training step beside stock MMRotate's and our own plain path's.

Both sides start from a loader's batch in host memory.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper

from gmiou_mmrotate.engine.config import load_config
from gmiou_mmrotate.fast.batches import collate
from gmiou_mmrotate.fast.graphs import Recorder
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from tools.benchmarks import mmcv_ops
from tools.benchmarks.models import (
    OURS,
    STOCK_KFIOU,
    STOCK_L1,
    TILE,
    apart,
    build_model,
    cpu_target,
    measure,
    random_items,
)
from tools.benchmarks.timing import Row

Case = tuple[int, int]  # tiles, and objects a tile

USUAL, LARGE = (2, 30), (8, 30)
GPU_TARGETS = {USUAL: 10, (2, 300): 10, (2, 2000): 25, LARGE: 6}
_BURST = 10


def _time_plain(device: str, cfg: Config, case: Case) -> tuple[float, float | None]:
    """MMEngine's own step."""
    model, items = build_model(cfg, device), random_items(*case, TILE)
    cfg.optim_wrapper.optimizer.lr = 1e-6
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    return measure(lambda: model.train_step(pseudo_collate(items), wrapper), device)


def _time_fast(device: str, case: Case, settings: dict) -> tuple[str, tuple]:
    """How it ran, and the time, the memory and, on a GPU, the floor's time."""
    cfg = load_config(OURS)
    cfg.optim_wrapper.optimizer.lr = 1e-6
    model = FastModel(build_model(cfg, device), FastSettings.parse({**cfg.fast, **settings}))
    precision = model.network.settings.precision
    cfg.optim_wrapper.update(type=FusedOptimWrapper, precision=precision)
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    batch = collate(random_items(*case, TILE), model.network.padding)
    batch = batch.pin_memory() if device == "cuda" else batch
    time, memory = measure(partial(model.train_step, batch, wrapper), device, _BURST)
    tier, floor = model.step.tier.value, None
    if "captured" in tier and case[1] == USUAL[1]:
        model.step.release()
        floor = _time_floor(device, model, wrapper, batch.images, compiled="compiled" in tier)
    return f"{tier}, {precision}", (time, memory, floor)


def _time_floor(device: str, model: FastModel, wrapper: Any, images: Any, compiled: bool) -> float:
    """The same network and update, with no copy, no assignment and a trivial loss."""
    images, network = images.to(device), model.network.__call__
    network = torch.compile(network, dynamic=False) if compiled else network

    def passes() -> None:
        loss = sum(level.float().square().mean() for maps in network(images) for level in maps)
        weights = wrapper.trainable()
        wrapper.store(loss, dict(zip(weights, torch.autograd.grad(loss, weights), strict=True)))

    recorder = Recorder()
    for strict in (False, True):
        recorder.warm_up(passes, [], strict)
    replay = recorder.capture(passes, [])
    return measure(lambda: (replay(), wrapper.finish_iteration()), device, _BURST)[0]


def _require_same_class_loss(device: str) -> None:
    """The two sides' box losses differ by design; assignment and the class loss must not."""
    stock = build_model(Config.fromfile(STOCK_KFIOU), device)
    ours = build_model(load_config("kfiou_retinanet"), device, like=stock)
    items = random_items(2, 30, min(TILE, 512))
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


def _row(case: Case, peer: str, theirs: tuple, ours: tuple, target: float | None = None) -> Row:
    how, figures = ours
    work = f"Training step, {case[0]} tiles of {case[1]:,} objects ({how})"
    return Row(work, peer, theirs[0], figures[0], target, theirs[1], *figures[1:])


def rows(device: str) -> Iterator[Row]:
    if has_peer := mmcv_ops.is_compiled():
        apart(device, _require_same_class_loss)
    stock, fast = {}, {}
    for case, target in (GPU_TARGETS if device == "cuda" else {USUAL: None}).items():
        fast[case] = apart(device, _time_fast, case, {})
        stock[case] = None, None
        if has_peer:
            stock[case] = apart(device, _time_plain, Config.fromfile(STOCK_KFIOU), case)
        yield _row(case, "MMRotate's KFIoU config", stock[case], fast[case], target)
    plain = apart(device, _time_plain, load_config(OURS), USUAL)
    yield _row(USUAL, "`fast=False`", plain, fast[USUAL], cpu_target(device))
    if device != "cuda":
        return
    uncompiled = apart(device, _time_fast, USUAL, dict(compile=False))
    yield _row(USUAL, "MMRotate's KFIoU config", stock[USUAL], uncompiled)
    if not has_peer:
        return
    for case in (USUAL, (2, 2000)):
        swapped = apart(device, _time_plain, _stock_with_our_parts(), case)
        how = "MMRotate's, with our assigner and loss"
        yield _row(case, "MMRotate's KFIoU config", stock[case], (how, swapped))
    cfg = Config.fromfile(STOCK_L1)
    cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    for case in (USUAL, LARGE):
        theirs = apart(device, _time_plain, cfg, case)
        yield _row(case, "MMRotate's L1 config, mixed precision", theirs, fast[case])
