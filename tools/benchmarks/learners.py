"""Trains our model or Ultralytics' for a time, each by its own commands, and scores the result.

Ultralytics runs only as a command of its own environment.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from gmiou_mmrotate.dota.detections import Detections, write_detections
from gmiou_mmrotate.dota.folders import IMAGES, LABELS, open_folder
from gmiou_mmrotate.dota.framing import image_shape
from gmiou_mmrotate.parallel import usable_cores

OURS = "gmiou_retinanet_small"
SCORES = ("AP50", "AP50:95")
_GMIOU = sys.executable, "-m", "gmiou_mmrotate"
_MIN_SCORE = 0.01
# Its command leaves one core idle, which is half of a small machine, and has no setting for that.
_YOLO_ON_ALL_CORES = (
    "import ultralytics.cfg, ultralytics.utils.torch_utils as t;"
    f"t.NUM_THREADS = {usable_cores()}; ultralytics.cfg.entrypoint()"
)


class Job(NamedTuple):
    """`folder` is empty, and is for the run's files."""

    train: Path
    test: Path
    minutes: float
    folder: Path


def on_resnet(stages: int) -> dict[str, Any]:
    """Its oriented head and a top-down neck on the first 3 or 4 stages of ImageNet's ResNet-18."""
    levels = range(1, stages)  # the rows that pick out the maps of stride 8 and up
    layers: list[list] = [
        [-1, 1, "TorchVision", [32 << stages, "resnet18", "DEFAULT", True, 6 - stages, True]],
        *([0, 1, "Index", [64 << level, 5 + level]] for level in levels),
        [-1, 1, "Conv", [128, 1]],
    ]
    outputs = [len(layers) - 1]
    for level in reversed(levels[:-1]):
        enlarged = [-1, 1, "nn.Upsample", [None, 2, "nearest"]]
        layers += [enlarged, [[-1, level], 1, "Concat", [1]], [-1, 1, "Conv", [64 * level, 3]]]
        outputs.insert(0, len(layers) - 1)
    return {"nc": 1, "backbone": layers, "head": [[outputs, 1, "OBB", ["nc", 1]]]}


def _run(*command: Any) -> dict[str, float]:
    """How long a command takes, from its start to its end."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    # With no GPU, and with Ultralytics' reporting and self-updates off.
    env = dict(os.environ, CUDA_VISIBLE_DEVICES="", YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    env["OMP_NUM_THREADS"] = str(usable_cores())
    wall, used = time.monotonic(), cpu()
    subprocess.run(list(map(str, command)), env=env, check=True, stdout=sys.stderr)
    return {"seconds": round(time.monotonic() - wall, 1), "cpu_seconds": round(cpu() - used, 1)}


def _score(found: Path, test: Path) -> dict[str, float]:
    scores = found / "scores.json"
    _run(*_GMIOU, "eval", found, "--labels", test / LABELS, "--ap", "area", "--json", scores)
    return {key: json.loads(scores.read_text())[key] for key in SCORES}


def ours(job: Job) -> dict[str, float]:
    flags = "--data", job.train, "--no-val", "--minutes", job.minutes, "--work-dir", job.folder
    times = _run(*_GMIOU, "train", OURS, *flags)
    flags = "--out", job.folder / "found", "--no-pictures", "--min-score", _MIN_SCORE
    _run(*_GMIOU, "predict", job.folder / "best.pth", job.test / IMAGES, *flags)
    return times | _score(job.folder / "found", job.test)


def _as_yolo(train: Path, folder: Path) -> Path:
    # It insists on validating when the time is up. One image keeps that out of its time.
    name, image = next(iter((source := open_folder(train)).images.items()))
    for kind, path in ((IMAGES, image), (LABELS, source.labels[name])):
        (folder / "dota" / "val" / kind).mkdir(parents=True)
        (folder / "dota" / "val" / kind / path.name).symlink_to(path)
    (folder / "dota" / "train").symlink_to(train)
    _run(*_GMIOU, "convert", folder / "dota", "--out", folder / "data")
    return folder / "data" / "data.yaml"


def peer(yolo: Path, model: dict | None, settings: list[str], job: Job) -> dict[str, float]:
    """With no `model`, yolo26n-obb. Prediction takes the image size that training saved."""
    folder, data, network = job.folder, _as_yolo(job.train, job.folder), "yolo26n-obb.yaml"
    if model:
        (network := folder / "resnet18-obb.yaml").write_text(yaml.safe_dump(model))
    obb = yolo.with_name("python"), "-c", _YOLO_ON_ALL_CORES, "obb"
    shared = "device=cpu", f"project={folder}"
    flags = f"model={network}", f"data={data}", f"time={job.minutes / 60}", "pretrained=False"
    savings = "cache=ram", "val=False", "plots=False"
    times = _run(*obb, "train", "name=run", *shared, *flags, *savings, *settings)
    weights = folder / "run" / "weights" / "last.pt"
    flags = f"model={weights}", f"source={job.test / IMAGES}", f"conf={_MIN_SCORE}"
    _run(*obb, "predict", "name=predicted", *shared, *flags, "save_txt", "save_conf", "save=False")
    names = yaml.safe_load(data.read_text())["names"]
    classes = list(names.values()) if isinstance(names, dict) else names
    found = read_predictions(folder / "predicted" / "labels", job.test, classes)
    write_detections(found, folder / "found")
    return times | _score(folder / "found", job.test)


def read_predictions(folder: Path, test: Path, classes: list[str]) -> Detections:
    """A row of its text files is a class, four corners as shares of the sides, and a score."""
    parts = [Detections.empty(classes)]
    for name, image in open_folder(test).images.items():
        if (path := folder / f"{name}.txt").exists():
            rows = np.loadtxt(path, ndmin=2)
            corners, ids = rows[:, 1:9].reshape(-1, 4, 2), rows[:, 0].astype(int)
            polygons = corners * image_shape(image)[::-1]
            parts.append(Detections([name], classes, 0 * ids, ids, rows[:, 9], polygons))
    return Detections.concatenate(parts)
