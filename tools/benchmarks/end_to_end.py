"""The whole training command beside MMRotate's own `train.py`, reading PNG tiles, with logging on.

The times come from each side's log, after its warm-up. Both read the same compressed tiles.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

from gmiou_mmrotate.dota.labels import DOTA_CLASSES, Labels, format_labels
from gmiou_mmrotate.dota.synthetic import draw_scene
from gmiou_mmrotate.functional.boxes import corners
from tools.benchmarks import mmcv_ops
from tools.benchmarks.models import OURS, STOCK, STOCK_KFIOU, TILE, random_boxes
from tools.benchmarks.timing import Row

ROOT = Path(__file__).parents[2]
_OBJECTS = 30
_PICTURES = 8
_STOCK_MAIN = """
import runpy, sys
from pathlib import Path
from tools.benchmarks import mmcv_ops
if (built := Path(sys.argv.pop(1))).name.startswith(mmcv_ops.NAME):
    mmcv_ops.use(built.parent)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def _write_tiles(folder: Path, count: int, size: int) -> None:
    rng, box_rng = np.random.default_rng(0), torch.Generator().manual_seed(0)
    pictures = [cv2.imencode(".png", draw_scene(rng, size)[0])[1] for _ in range(_PICTURES)]
    for name in ("images", "annfiles"):
        (folder / name).mkdir()
    for index in range(count):
        polygons = corners(random_boxes(_OBJECTS, size, box_rng)).double().numpy()
        labels = Labels(polygons, rng.choice(DOTA_CLASSES, _OBJECTS).tolist(), np.zeros(_OBJECTS))
        name = f"P{index:04d}__{size}__0___0"
        pictures[index % _PICTURES].tofile(folder / "images" / f"{name}.png")
        (folder / "annfiles" / f"{name}.txt").write_text(format_labels(labels))


def _step_ms(command: list, work_dir: Path, steps: int, options: dict) -> float:
    """The mean over all logging windows but the first."""
    window = max(steps // 5, 1)
    options = {
        **dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"]),
        "model.backbone.init_cfg": None,
        "optim_wrapper.optimizer.lr": 1e-6,
        "train_cfg.max_epochs": 1,
        "train_dataloader.dataset.indices": 2 * steps,
        "default_hooks.logger.interval": window,
        "default_hooks.checkpoint": None,
        "log_processor.window_size": window,
        **options,
    }
    settings = [f"{key}={value}" for key, value in options.items()]
    command = [*command, "--work-dir", work_dir, "--cfg-options", *settings]
    env = {**os.environ, "PYTHON": sys.executable}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stdout[-2000:] + done.stderr[-4000:])
    log = next(work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()
    return 1e3 * statistics.mean(json.loads(line)["time"] for line in log[1:])


def rows(device: str) -> Iterator[Row]:
    size = TILE
    our_steps, stock_steps = (400, 75) if device == "cuda" else (5, 5)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_tiles(folder, 2 * our_steps, size)
        dataset = "train_dataloader.dataset"
        theirs = None
        if mmcv_ops.is_compiled():
            from mmcv.utils import ext_loader

            built = ext_loader.load_ext("_ext", []).__spec__.origin
            command = [
                sys.executable,
                "-c",
                _STOCK_MAIN,
                built,
                STOCK / "tools/train.py",
                STOCK_KFIOU,
            ]
            options = {
                f"{dataset}.data_root": folder,
                f"{dataset}.ann_file": "annfiles/",
                f"{dataset}.data_prefix.img_path": "images/",
                f"{dataset}.pipeline.3.scale": f"({size},{size})",
            }
            theirs = _step_ms(command, folder / "stock", stock_steps, options)
        command = [ROOT / "tools/dist_train.sh", f"configs/{OURS}.py", "1", "--size", str(size)]
        ours = _step_ms(command, folder / "ours", our_steps, {f"{dataset}.data_root": folder})
    yield Row("`tools/dist_train.sh`, a step of 2 tiles from disk", "KFIoU", theirs, ours, 6)
