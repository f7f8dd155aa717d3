"""An ONNX model on a 4,000 px scene beside Ultralytics' yolo26n-obb, and from the shell.

    python -m tools.benchmarks.deployment PEER_PYTHON [--config NAME] [--size 1024]

PEER_PYTHON is that of an environment with `ultralytics onnx onnxruntime onnxslim`. Both models have
random weights and DOTA's 15 classes, and get the same tiles and every core that this process may
use. Ours is set to find objects and merges them; the peer finds none.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate import Detector
from gmiou_mmrotate.dota.framing import GAP
from gmiou_mmrotate.dota.labels import DOTA_CLASSES
from gmiou_mmrotate.dota.tiles import windows
from gmiou_mmrotate.inference.export import export_onnx
from gmiou_mmrotate.parallel import usable_cores
from tools.benchmarks.prediction import noise, sparse_checkpoint
from tools.benchmarks.timing import Row, median_ms, table

SIDE, SMALL_IMAGE, BOXES_A_TILE, TARGET = 4000, (350, 500), 100, 2


@contextmanager
def _peer(python: Path, folder: Path, scene: np.ndarray, size: int) -> Iterator[Callable]:
    """A function that has the peer do one of its works, and returns the ms that it took."""
    corners = [window[:2] for window in windows(SIDE, SIDE, size, GAP)]
    job = dict(size=size, corners=corners, classes=len(DOTA_CLASSES), threads=usable_cores())
    (folder / "job.json").write_text(json.dumps(job))
    np.save(folder / "scene.npy", scene)
    offline = dict(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder))
    # -I keeps this folder's modules, and PYTHONPATH's, from hiding the peer's own.
    command = [python.absolute(), "-I", Path(__file__).with_name("ultralytics_peer.py")]
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
    with subprocess.Popen(command, cwd=folder, env=os.environ | offline, **pipes) as process:

        def ask(work: str) -> float:
            print(work, file=process.stdin)
            return 1e3 * float(process.stdout.readline() or sys.exit("The peer has failed"))

        yield ask


def _ms(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)


def _from_the_shell(model: Path, folder: Path) -> Row:
    cv2.imwrite(str(image := folder / "small.jpg"), noise(*SMALL_IMAGE))
    command = [sys.executable, "-m", "gmiou_mmrotate", "predict", model, image, "--out"]

    def run() -> None:
        subprocess.run([*command, tempfile.mkdtemp(dir=folder)], check=True, capture_output=True)

    work = "`gmiou predict` on {1} x {0} px, from the shell".format(*SMALL_IMAGE)
    return Row(work, "", None, median_ms(run, seconds=4))


def measure(python: Path, config: str, size: int, rounds: int, folder: Path) -> Iterator[Row]:
    scene, model = noise(SIDE, SIDE), folder / "model.onnx"
    with _peer(python, folder, scene, size) as ask:
        export_onnx(sparse_checkpoint(config, size, BOXES_A_TILE, folder / "model.pth"), model)
        ours = {"": Detector(model, gap=GAP)}
        if usable_cores() > 1:
            ours[", one tile at a time"] = Detector(model, gap=GAP, batch_size=1)
        for detector in ours.values():
            detector(scene[: size * 2, :size])
        ask("ready")
        # In turns, so that a change in the machine's load meets both sides.
        works = {name: partial(ask, name) for name in ("loop", "network")}
        works |= {way: partial(_ms, partial(detector, scene)) for way, detector in ours.items()}
        turns = [{name: work() for name, work in works.items()} for _ in range(rounds)]
    ms = {name: statistics.median(turn[name] for turn in turns) for name in works}
    work = f"{SIDE:,} px in tiles of {size}, {usable_cores()} core(s)"
    for way in ours:
        yield Row(work + way, "yolo26n-obb in a tiling loop", ms["loop"], ms[way], TARGET)
    yield Row(work, "Its network alone", ms["network"], ms[""])
    yield _from_the_shell(model, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description="ONNX prediction beside Ultralytics'.")
    parser.add_argument("python", type=Path, help="a Python that has Ultralytics")
    parser.add_argument("--config", default="gmiou_retinanet_nano")
    parser.add_argument("--size", type=int, default=1024, help="of a tile, in px")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        print(table(measure(args.python, args.config, args.size, args.rounds, Path(folder))))


if __name__ == "__main__":
    main()
