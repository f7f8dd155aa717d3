"""Times `gmiou eval` and `gmiou merge` as whole processes beside PyPI's dotadevkit.

    python -m tools.benchmarks.scoring [--devkit-python ENV/bin/python]

dotadevkit brings its own OpenCV, so give it an environment of its own. Results are compared before
a time is reported. The last rows, with no peer, show how time and memory grow.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gmiou_mmrotate.dota.detections import read_detections, write_detections
from gmiou_mmrotate.dota.labels import DOTA_CLASSES
from tools.benchmarks.drawn_detections import draw, on_tiles, pile_on_a_seam, write_labels
from tools.benchmarks.timing import Row, table

PEER = "dotadevkit"
PEER_VARIABLE = "GMIOU_DEVKIT_PYTHON"

PEER_SCORE = """
import json, sys
from dotadevkit.evaluate.task1 import voc_eval
folder, classes = sys.argv[1], sys.argv[2:]
paths = folder + "/scenes/Task1_{}.txt", folder + "/labels/{}.txt", folder + "/list.txt"
aps = {c: [voc_eval(*paths, c, t / 100, True)[2] for t in range(50, 100, 5)] for c in classes}
with open(folder + "/peer.json", "w") as file:
    json.dump(aps, file)
"""
PEER_MERGE = """
import os, sys
from dotadevkit.ops import mergebypoly
mergebypoly(sys.argv[1], sys.argv[2], len(os.sched_getaffinity(0)), 0.1)
"""
# Linux counts a parent's memory in its child's peak, so a small process starts the timed one.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _measure(python: str, *arguments: object, imports: str, runs: int) -> tuple[float, float]:
    """The median milliseconds of a command, and the MiB of its largest process."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, python, *map(str, arguments)]
    with TemporaryDirectory() as cache:
        # Both sides run from compiled bytecode, as after pip, however they were installed.
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        subprocess.run([python, "-c", f"import runpy, {imports}"], env=env, check=True)
        results = [
            [*map(float, subprocess.check_output(launch, env=env).split())] for _ in range(runs)
        ]
    seconds, kib = np.median(results, axis=0)
    return 1e3 * seconds, kib / 1024


def _gmiou(*arguments: object, runs: int) -> tuple[float, float]:
    imports = "gmiou_mmrotate.cli.eval, numpy.ma"
    return _measure(sys.executable, "-m", "gmiou_mmrotate", *arguments, imports=imports, runs=runs)


def _devkit(python: str, script: str, *arguments: object, runs: int) -> tuple[float, float]:
    imports = f"{PEER}.evaluate.task1, {PEER}.ops, multiprocessing.pool"
    return _measure(python, "-c", script, *arguments, imports=imports, runs=runs)


def _check_scores(folder: Path) -> None:
    ours = json.loads((folder / "ours.json").read_text())["per_class"]
    for name, aps in json.loads((folder / "peer.json").read_text()).items():
        mine = [ours[name][key] for key in ("AP50", "AP75", "AP50:95")]
        np.testing.assert_allclose(mine, [aps[0], aps[5], np.mean(aps)], atol=1e-6, err_msg=name)


def _check_merges(folder: Path) -> None:
    ours, peer = read_detections(folder / "ours"), read_detections(folder / "peer")
    np.testing.assert_equal(ours.images, peer.images)
    np.testing.assert_array_equal(ours.scores, peer.scores)
    np.testing.assert_allclose(ours.polygons, peer.polygons, atol=1e-6)


def _score_row(
    scenes: int, objects: int, count: int, side: int, runs: int, peer: str | None = None
) -> Row:
    with TemporaryDirectory() as name:
        folder = Path(name)
        labels, detections = draw(scenes, objects, count, side)
        write_labels(labels, folder / "labels")
        write_detections(detections, folder / "scenes")
        (folder / "list.txt").write_text("\n".join(labels))
        options = "--labels", folder / "labels", "--json", folder / "ours.json"
        our_ms, our_mib = _gmiou("eval", folder / "scenes", *options, runs=runs)
        work = f"Score {count:,} detections of {objects:,} objects on {scenes:,} scene(s)"
        if not peer:
            return Row(work, "", None, our_ms, our_mib=our_mib)
        peer_ms, peer_mib = _devkit(peer, PEER_SCORE, folder, *DOTA_CLASSES, runs=1)
        _check_scores(folder)
        return Row(work, PEER, peer_ms, our_ms, 20, peer_mib, our_mib)


def _merge_rows(
    scenes: int, objects: int, count: int, side: int, runs: int, peer: str | None = None
) -> Iterator[Row]:
    """With DOTA_devkit's tile names where there is a peer, then with MMRotate's."""
    _, detections = draw(scenes, objects, count, side)
    work = f"Merge {count:,} tile detections on {scenes:,} scene(s)"
    with TemporaryDirectory() as name:
        folder = Path(name)
        tiles = folder / "tiles"
        peer_ms = peer_mib = None
        if peer:
            write_detections(on_tiles(detections, side, sized_names=False), tiles)
            our_ms, our_mib = _gmiou("merge", tiles, "--out", folder / "ours", runs=runs)
            peer_ms, peer_mib = _devkit(peer, PEER_MERGE, tiles, folder / "peer", runs=runs)
            _check_merges(folder)
            yield Row(work, PEER, peer_ms, our_ms, 2, peer_mib, our_mib)
        write_detections(on_tiles(detections, side, sized_names=True), tiles)
        our_ms, our_mib = _gmiou("merge", tiles, "--out", folder / "ours", runs=runs)
        # The peer cannot join, so its time is that of plain NMS on the same detections.
        work = f"{work}, joining cut objects"
        yield Row(
            work, PEER if peer else "", peer_ms, our_ms, 2 if peer else None, peer_mib, our_mib
        )


def _pile_row(count: int) -> Row:
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_detections(pile_on_a_seam(count), folder / "tiles")
        our_ms, our_mib = _gmiou("merge", folder / "tiles", "--out", folder / "ours", runs=3)
    work = f"Merge {count:,} detections of one object on a seam"
    return Row(work, "", None, our_ms, our_mib=our_mib)


def rows(device: str = "cpu", peer: str | None = None) -> Iterator[Row]:
    """`peer` is a Python that has dotadevkit. The work is on the CPU whatever the device."""
    peer = peer or os.environ.get(PEER_VARIABLE, sys.executable)
    if subprocess.run([peer, "-c", f"import {PEER}"], capture_output=True).returncode:
        print(f"{peer} has no {PEER}: timing ours alone", file=sys.stderr)
        peer = None
    yield _score_row(449, 28_000, 75_000, 4000, runs=5, peer=peer)
    yield from _merge_rows(449, 28_000, 97_660, 4000, runs=5, peer=peer)
    yield _score_row(4490, 280_000, 750_000, 4000, runs=1)
    yield from _merge_rows(4490, 280_000, 976_600, 4000, runs=1)
    yield _score_row(1, 20_000, 200_000, 10_000, runs=3)
    yield from _merge_rows(1, 20_000, 200_000, 10_000, runs=3)
    yield _pile_row(50_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--devkit-python", help=f"a Python that has {PEER} (default: ${PEER_VARIABLE}, or this one)"
    )
    print(table(rows(peer=parser.parse_args().devkit_python)))
