"""The peer of `deployment.py`. It runs under a Python that has Ultralytics, in a scratch folder.

For each line of its input, "loop" or "network", it does that work once and prints the seconds.
"""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

MODEL = "yolo26n-obb.yaml"
JOB = json.loads(Path("job.json").read_text())
SIZE, THREADS = JOB["size"], JOB["threads"]
sessions = []


class Session(onnxruntime.InferenceSession):
    """Holds the peer to as many threads as we have."""

    def __init__(self, model: Any, sess_options: Any = None, **options: Any) -> None:
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads = THREADS
        super().__init__(model, sess_options, **options)
        sessions.append(self)


def load() -> Any:
    from ultralytics import YOLO
    from ultralytics.nn.tasks import OBBModel

    model = YOLO(MODEL)
    # With the file's own 80 classes it would be slower than it is on DOTA.
    sized = OBBModel(MODEL, nc=JOB["classes"], verbose=False)
    sized.args, sized.task = model.model.args, model.task
    model.model = sized
    exported = model.export(format="onnx", imgsz=SIZE)
    onnxruntime.InferenceSession = Session
    return YOLO(exported, task="obb")


def loop(model: Any, scene: np.ndarray, corners: list) -> list[np.ndarray]:
    """The tiles' boxes on the scene. They are not merged, which favours the peer."""
    found = []
    for x, y in corners:
        (result,) = model.predict(scene[y : y + SIZE, x : x + SIZE], imgsz=SIZE, verbose=False)
        found.append(result.obb.xyxyxyxy.numpy() + np.array([x, y]))
    return found


def network(scene: np.ndarray, corners: list) -> None:
    """One ready input as often as there are tiles: the least that any loop could take."""
    (session,) = sessions
    tile = np.ascontiguousarray(scene[None, :SIZE, :SIZE].transpose(0, 3, 1, 2) / 255, np.float32)
    for _ in corners:
        session.run(None, {session.get_inputs()[0].name: tile})


def main() -> None:
    scene, corners = np.load("scene.npy"), JOB["corners"]
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        model = load()
        loop(model, scene, corners[:1])
        works = {
            "ready": lambda: None,
            "loop": lambda: loop(model, scene, corners),
            "network": lambda: network(scene, corners),
        }
        for line in sys.stdin:
            start = time.perf_counter()
            works[line.strip()]()
            print(time.perf_counter() - start, file=answers, flush=True)


if __name__ == "__main__":
    main()
