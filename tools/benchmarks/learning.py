"""Plots score against training time, for gmiou_retinanet_small and for Ultralytics.

    python -m tools.benchmarks.learning data/ssdd --yolo OTHER_ENV/bin/yolo

Ultralytics runs only as a command of its own environment. Each point is a whole run on the CPU with
its schedule fitted to that time, scored by `gmiou eval` on whole test images. Finished runs are
kept in the results file and are not run again.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from matplotlib.figure import Figure

from gmiou_mmrotate.dota.detections import Detections, write_detections
from gmiou_mmrotate.dota.folders import IMAGES, LABELS, open_folder
from gmiou_mmrotate.dota.framing import image_shape
from gmiou_mmrotate.parallel import usable_cores
from tools.experiments.data import Splits, prepare
from tools.experiments.report import Results, markdown_table, save_plot

GMIOU = sys.executable, "-m", "gmiou_mmrotate"
OURS = "gmiou_retinanet_small"


def _merged_with(layer: int, channels: int) -> list[list]:
    """Three layers that bring the latest map down to the level of an earlier one."""
    enlarged = [-1, 1, "nn.Upsample", [None, 2, "nearest"]]
    return [enlarged, [[-1, layer], 1, "Concat", [1]], [-1, 1, "Conv", [channels, 3]]]


# Its oriented head on a top-down neck, over three stages of torchvision's ImageNet ResNet-18.
_ON_RESNET = {
    "nc": 1,
    "backbone": [
        [-1, 1, "TorchVision", [512, "resnet18", "DEFAULT", True, 2, True]],
        *([0, 1, "Index", [channels, layer]] for channels, layer in ((128, 6), (256, 7), (512, 8))),
    ],
    "head": [
        [3, 1, "Conv", [128, 1]],
        *_merged_with(2, 128),
        *_merged_with(1, 64),
        [[10, 7, 4], 1, "OBB", ["nc", 1]],
    ],
}
PEERS = {"yolo26n-obb from scratch": None, "Ultralytics on ResNet-18": _ON_RESNET}
_SCORES = ("AP50", "AP50:95")


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return " ".join(x.partition(": ")[2] for x in lines if x.startswith(("cpu family", "model")))


def _run(*command: Any) -> dict[str, float]:
    """How long a command takes, from its start to its end."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    # With no GPU, and with Ultralytics' reporting and self-updates off.
    env = dict(os.environ, CUDA_VISIBLE_DEVICES="", YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    wall, used = time.monotonic(), cpu()
    subprocess.run(list(map(str, command)), env=env, check=True, stdout=sys.stderr)
    return {"seconds": round(time.monotonic() - wall, 1), "cpu_seconds": round(cpu() - used, 1)}


def _score(found: Path, splits: Splits) -> dict[str, float]:
    scores = found / "scores.json"
    _run(*GMIOU, "eval", found, "--labels", splits.test / LABELS, "--ap", "area", "--json", scores)
    return {key: json.loads(scores.read_text())[key] for key in _SCORES}


def ours(splits: Splits, minutes: float, folder: Path) -> dict[str, float]:
    flags = "--data", splits.train, "--no-val", "--minutes", minutes, "--work-dir", folder
    times = _run(*GMIOU, "train", OURS, *flags)
    flags = "--out", folder / "found", "--no-pictures", "--min-score", 0.01
    _run(*GMIOU, "predict", folder / "best.pth", splits.test / IMAGES, *flags)
    return times | _score(folder / "found", splits)


def peer(
    yolo: Path, model: dict | None, size: int, splits: Splits, minutes: float, folder: Path
) -> dict[str, float]:
    # It insists on validating when the time is up. One image keeps that out of its time.
    name, image = next(iter((source := open_folder(splits.train)).images.items()))
    for kind, path in ((IMAGES, image), (LABELS, source.labels[name])):
        (folder / "dota" / "val" / kind).mkdir(parents=True)
        (folder / "dota" / "val" / kind / path.name).symlink_to(path)
    (folder / "dota" / "train").symlink_to(splits.train)
    _run(*GMIOU, "convert", folder / "dota", "--out", folder / "data")
    data, network = folder / "data" / "data.yaml", "yolo26n-obb.yaml"
    if model:
        (network := folder / "resnet18-obb.yaml").write_text(yaml.safe_dump(model))
    shared = f"imgsz={size}", "device=cpu", f"project={folder}"
    flags = f"data={data}", f"time={minutes / 60}", "pretrained=False", "val=False", "plots=False"
    times = _run(yolo, "obb", "train", f"model={network}", "name=run", *flags, *shared)
    flags = f"source={splits.test / IMAGES}", "conf=0.01", "save_txt", "save_conf", "save=False"
    weights = folder / "run" / "weights" / "last.pt"
    _run(yolo, "obb", "predict", f"model={weights}", "name=predicted", *flags, *shared)
    names = yaml.safe_load(data.read_text())["names"]
    classes = list(names.values()) if isinstance(names, dict) else names
    found = read_predictions(folder / "predicted" / "labels", splits.test, classes)
    write_detections(found, folder / "found")
    return times | _score(folder / "found", splits)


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


def plot(runs: Sequence[dict], path: Path) -> None:
    figure = Figure((8, 3.2), layout="tight")
    for axes, key in zip(figure.subplots(1, 2), _SCORES, strict=True):
        for name in dict.fromkeys(run["model"] for run in runs):
            points = sorted((r["seconds"] / 60, 100 * r[key]) for r in runs if r["model"] == name)
            axes.plot(*zip(*points, strict=True), marker="o", label=name)
        axes.set(xlabel="Minutes of the training command", ylabel=key, xscale="log")
    axes.legend()
    save_plot(figure, path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="with train/, and test/ or val/")
    parser.add_argument(
        "--yolo", type=Path, help="Ultralytics' command; without it, only ours runs"
    )
    parser.add_argument("--yolo-size", type=int, default=512, help="its imgsz")
    parser.add_argument("--minutes", type=float, nargs="+", default=[0.5, 1, 3, 10])
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--plot", type=Path, default=Path("work_dirs/learning.png"))
    args = parser.parse_args(argv)

    models = {OURS: ours}
    for name, model in PEERS.items() if args.yolo else ():
        models[f"{name}, {args.yolo_size} px"] = partial(peer, args.yolo, model, args.yolo_size)
    results, runs = Results(args.results), []
    # Scores after a time can be compared only on one kind of machine.
    machine = dict(processor=_processor(), cores=usable_cores())
    with tempfile.TemporaryDirectory() as copies:
        splits = prepare(args.data.resolve(), Path(copies))
        for minutes in args.minutes:
            for name, train in models.items():
                settings = dict(data=args.data.resolve().name, model=name, **machine)
                with tempfile.TemporaryDirectory() as folder:
                    run = partial(train, splits, minutes, Path(folder))
                    runs.append(results.get(settings | {"minutes": minutes}, run))
    rows = [
        [run["model"], f"{run['seconds']:.0f}", *(f"{100 * run[key]:.1f}" for key in _SCORES)]
        for run in runs
    ]
    print(markdown_table(["Model", "Seconds", *_SCORES], rows))
    plot(runs, args.plot)


if __name__ == "__main__":
    main()
