"""Inference on tiles beside stock MMRotate's and our own plain path's, on the same weights."""

from collections.abc import Iterator

import torch
from mmengine.dataset import pseudo_collate

from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.settings import FastSettings
from tools.benchmarks import mmcv_ops
from tools.benchmarks.models import (
    TILE,
    apart,
    cpu_target,
    detecting_pair,
    measure,
    random_items,
)
from tools.benchmarks.timing import Row

_PEERS = {"stock": "MMRotate's KFIoU config", "plain": "`fast=False`"}


@torch.no_grad()
def _time(device: str, side: str, tiles: int) -> tuple[float, list[float], str]:
    """Milliseconds a tile, the best scores, and how it ran."""
    stock, ours = detecting_pair(device)
    model = stock if side == "stock" else ours
    data = pseudo_collate(random_items(tiles, 0, TILE))
    torch.backends.cudnn.benchmark = side != "stock"
    if side == "fast":
        model = FastModel(ours, FastSettings())
        data["inputs"] = [x.pin_memory() if device == "cuda" else x for x in data["inputs"]]
    time = measure(lambda: model.test_step(data), device)[0] / tiles
    best = model.test_step(data)[0].pred_instances.scores[:10].tolist()
    if side != "fast":
        return time, best, ""
    return time, best, f"{model.inference.tier.value}, {model.network.settings.precision}"


def rows(device: str) -> Iterator[Row]:
    targets = {"stock": 5 if device == "cuda" else None, "plain": cpu_target(device)}
    for tiles in (1, 8) if device == "cuda" else (1,):
        our_ms, our_best, how = apart(device, _time, "fast", tiles)
        for side, peer in _PEERS.items():
            peer_ms = None
            if side == "plain" or mmcv_ops.is_compiled():
                peer_ms, best, _ = apart(device, _time, side, tiles)
                torch.testing.assert_close(
                    our_best, best, rtol=1e-3 if "fp32" in how else 0.2, atol=0
                )
            work = f"Inference on a tile, in batches of {tiles} ({how})"
            yield Row(work, peer, peer_ms, our_ms, targets[side])
