"""`Detector` on a whole scene beside MMRotate's `inference_detector_by_patches`.

    python -m tools.benchmarks.prediction --memory [--side 30000] [--config NAME]

measures instead the peak memory of `gmiou predict` on a generated GeoTIFF.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.config import Config

import gmiou_mmrotate
from gmiou_mmrotate.checkpoints.format import Description, plain, write_checkpoint
from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.dota.labels import DOTA_CLASSES
from gmiou_mmrotate.engine.config import load_config
from tools.benchmarks import mmcv_ops, models
from tools.benchmarks.timing import Row, median_ms

# The scene's side, the tile's, the gap, the files of a folder and the target ratio.
SCENES = {"cuda": (4000, 1024, 150, 3, 3), "cpu": (900, 512, 124, 2, 1)}
_ROWS_AT_ONCE = 512


def noise(height: int, width: int) -> np.ndarray:
    """The pixels for which `detecting_pair` sets its scores."""
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def _save(model: Any, cfg: Config, size: int, path: Path) -> Path:
    classes = list(DOTA_CLASSES[: model.bbox_head.num_classes])
    description = Description(classes, plain(cfg.model), Framing(size, size))
    write_checkpoint({"gmiou": description.to_entry(), "state_dict": model.state_dict()}, path)
    return path


def _peer(stock: Any, size: int, gap: int, batch: int) -> Any:
    from mmrotate.apis import inference_detector_by_patches

    stock.cfg = Config.fromfile(models.STOCK_KFIOU)
    stock.cfg.test_dataloader.dataset.pipeline = [
        dict(type="mmdet.LoadImageFromFile"),
        dict(type="mmdet.Resize", scale=(size, size), keep_ratio=True),
        dict(type="mmdet.PackDetInputs"),
    ]
    nms = dict(type="nms_rotated", iou_threshold=0.1)
    options = dict(sizes=[size], steps=[size - gap], ratios=[1.0], nms_cfg=nms, bs=batch)
    return partial(inference_detector_by_patches, stock, **options)


def rows(device: str) -> Iterator[Row]:
    side, size, gap, files, target = SCENES[device]
    stock, ours = models.detecting_pair(device)
    torch.backends.cudnn.benchmark = False  # as both sides run by default
    pixels = noise(side, side)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = _save(ours, load_config(models.OURS), size, Path(folder) / "model.pth")
        detector = gmiou_mmrotate.Detector(checkpoint, device, gap=gap)
        cv2.imwrite(file := str(Path(folder) / "scene.png"), pixels)
        peer = _peer(stock, size, gap, detector.batch_size) if mmcv_ops.is_compiled() else None
        found = detector(pixels)
        if peer:
            best = peer(pixels).pred_instances.scores.cpu().numpy()[:10]
            np.testing.assert_allclose(found.scores[:10], best, rtol=0.2)
        scenes = {"an array": [pixels], "a PNG": [file], f"{files} PNGs": [file] * files}
        for kind, images in scenes.items():
            peer_ms = peer and median_ms(partial(peer, images), device, warm_up=0)
            our_ms = median_ms(lambda x=images: list(detector.predict(x)), device, warm_up=0)
            work = f"Predict on {kind} of {side:,} px, {len(found):,} detections a scene"
            yield Row(work, "`inference_detector_by_patches`", peer_ms, our_ms, target)


def _write_geotiff(path: Path, side: int) -> None:
    """In strips, the layout of which most has to be held."""
    import rasterio

    strip = noise(_ROWS_AT_ONCE, side).transpose(2, 0, 1)
    place = rasterio.Affine(0.3, 0, 400_000, 0, -0.3, 5_000_000)
    with (
        rasterio.Env(GDAL_CACHEMAX=2**26),
        rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32633", place, "uint8") as file,
    ):
        for top in range(0, side, _ROWS_AT_ONCE):
            rows = strip[:, : side - top]
            file.write(rows, window=((top, top + rows.shape[1]), (0, side)))


def sparse_checkpoint(config: str, size: int, per_tile: int, path: Path) -> Path:
    """Random weights that pass about `per_tile` boxes of a tile of noise to NMS."""
    cfg = load_config(config)
    cfg.model.bbox_head.num_classes = cfg.model.bbox_head.num_classes or len(DOTA_CLASSES)
    model = models.build_model(cfg, "cpu").eval()
    inputs = [torch.from_numpy(noise(size, size)).permute(2, 0, 1)]
    with torch.no_grad():
        pixels = model.data_preprocessor(dict(inputs=inputs))["inputs"]
        logits = torch.cat([level.flatten() for level in model(pixels, mode="tensor")[0]])
        cut = logits.topk(per_tile).values[-1]
        model.bbox_head.retina_cls.bias += torch.tensor(0.05).logit() - cut
    return _save(model, cfg, size, path)


def measure_memory(side: int, config: str, per_tile: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_geotiff(scene := folder / "scene.tif", side)
        checkpoint = sparse_checkpoint(config, 1024, per_tile, folder / "model.pth")
        command = [sys.executable, "-m", "gmiou_mmrotate", "predict", checkpoint, scene]
        start = time.perf_counter()
        with subprocess.Popen([*command, "--out", folder / "out"]) as process:
            peak = _peak_bytes(process)
        if process.returncode:
            sys.exit(process.returncode)
        seconds = time.perf_counter() - start
    print(f"{config} on {side:,} px: a peak of {peak / 1e9:.2f} GB resident, in {seconds:.0f} s")


def _peak_bytes(process: subprocess.Popen) -> int:
    """From Linux's own record. `getrusage` would count this process too, which was forked."""
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max(peak, 1024 * int((status.partition("VmHWM:")[2].split() or [0])[0]))
        time.sleep(0.05)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description="The peak memory of gmiou predict.")
    parser.add_argument("--memory", action="store_true", required=True)
    parser.add_argument("--side", type=int, default=30_000, help="of the scene, in px")
    default = models.OURS if torch.cuda.is_available() else "gmiou_retinanet_dcl_demo"
    parser.add_argument("--config", default=default, help="default: on the CPU, the demo's")
    parser.add_argument("--boxes", type=int, default=100, help="a tile, before NMS")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    measure_memory(args.side, args.config, args.boxes)


if __name__ == "__main__":
    main()
