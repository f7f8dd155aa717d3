"""Times `gmiou split` as a whole process beside MMRotate's img_split.py.

    python -m tools.benchmarks.splitting

The scenes are pieced together from real DOTA scenes if GMIOU_REAL_DATA is set, and drawn otherwise.
Tiles are compared before a time is reported. Memory is the peak over all of a command's processes,
with shared pages counted once. The last rows, with no peer, show how time and memory grow.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import psutil
import rasterio
from PIL import Image

from gmiou_mmrotate.dota.images import find_images, read_image
from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.parallel import default_workers
from tools.benchmarks.drawn_detections import draw, write_labels
from tools.benchmarks.timing import Row, table

SCENES, SIDE, OBJECTS_EACH = 12, 4000, 200
RUNS = 3
SAME_SETTINGS = ["--sizes", "1024", "--gaps", "150", "--padding-value", "104", "116", "124"]
OURS = [sys.executable, "-m", "gmiou_mmrotate", "split"]


def _textures() -> list[np.ndarray]:
    if folder := os.environ.get("GMIOU_REAL_DATA"):
        return [read_image(path) for path in find_images(Path(folder, "dota", "images")).values()]
    random = np.random.default_rng(0)
    octaves = (random.normal(0, 20 / n**0.25, (n, n, 3)) for n in (8, 32, 128, 512, 1024))
    texture = 110 + sum(cv2.resize(octave, (1024, 1024)) for octave in octaves)
    return [texture.clip(0, 255).astype(np.uint8)]


def _repeated(texture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Each copy is shifted down: repeats within a row would compress, and decode, too well."""
    copies = [np.roll(texture, 37 * n, axis=0) for n in range(width // texture.shape[1] + 1)]
    return np.resize(np.hstack(copies)[:, :width], (height, width, 3))


def _link_scenes(originals: Sequence[Path], folder: Path, count: int) -> list[object]:
    labels, _ = draw(count, count * OBJECTS_EACH, count * OBJECTS_EACH, SIDE)
    write_labels(labels, folder / "labels")
    (folder / "images").mkdir()
    for number, name in enumerate(labels):
        os.link(originals[number % len(originals)], folder / "images" / f"{name}.png")
    return ["--img-dirs", folder / "images", "--ann-dirs", folder / "labels", *SAME_SETTINGS]


def _run(command: Sequence[object], out: Path, watch_memory: bool = False) -> tuple[float, float]:
    """Milliseconds, and MiB if watched. Watching costs CPU, so it is not for timed runs."""
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    start, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*map(str, command), "--save-dir", str(out)], **quiet)
    while watch_memory and process.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(0.02)
    if status := process.wait():
        raise subprocess.CalledProcessError(status, process.args)
    return 1e3 * (time.perf_counter() - start), peak / 2**20


def _measure(command: Sequence[object], out: Path, runs: int) -> tuple[float, float]:
    mib = _run(command, out, watch_memory=True)[1]
    return statistics.median(_run(command, out)[0] for _ in range(runs)), mib


def _megabytes(out: Path) -> str:
    return f"{sum(path.stat().st_size for path in (out / 'images').iterdir()) / 1e6:,.0f} MB"


def _check_agreement(ours: Path, peer: Path) -> None:
    """The same names and pixels, and every object of the peer's in the same tile of ours."""
    our_images, peer_images = find_images(ours / "images"), find_images(peer / "images")
    np.testing.assert_equal(list(our_images), list(peer_images))
    our_labels = read_label_folder(ours / "annfiles")
    for name, labels in read_label_folder(peer / "annfiles").items():
        if not np.array_equal(cv2.imread(str(our_images[name])), read_image(peer_images[name])):
            raise AssertionError(f"{name}: the pixels differ")
        offsets = np.abs(labels.polygons[:, None] - our_labels[name].polygons).max((2, 3))
        if not (offsets < 0.01).any(1).all():
            raise AssertionError(f"{name}: an object is missing")


def _rows_beside_peer(inputs: Sequence[object], folder: Path) -> Iterator[Row]:
    package = Path(find_spec("mmrotate").origin).parent
    script = [sys.executable, package / ".mim/tools/data/dota/split/img_split.py", *inputs]
    cores = default_workers()
    peers = {
        "img_split.py": _measure(script, folder / "peer", RUNS),
        f"img_split.py --nproc {cores}": _measure(
            [*script, "--nproc", cores], folder / "peer", RUNS
        ),
    }
    for kind, flags, target in (("compressed", ["--compress"], 1), ("uncompressed", [], 1.7)):
        our_ms, our_mib = _measure([*OURS, *inputs, *flags], folder / "ours", RUNS)
        _check_agreement(folder / "ours", folder / "peer")
        work = f"Split {SCENES} scenes of {SIDE} px, {kind} ({_megabytes(folder / 'ours')})"
        for name, (peer_ms, peer_mib) in peers.items():
            peer = f"{name} ({_megabytes(folder / 'peer')})"
            yield Row(work, peer, peer_ms, our_ms, target, peer_mib, our_mib)


def _write_large_tiff(texture: np.ndarray, path: Path, side: int = 30_000) -> None:
    """Whole rows of 16-bit pixels in four bands: the layout that needs the most memory."""
    strip = _repeated(texture, 500, side).transpose(2, 0, 1)[[0, 1, 2, 0]].astype(np.uint16) * 16
    path.parent.mkdir()
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 4e5, 0, -0.5, 5e6)}
    with rasterio.open(path, "w", "GTiff", side, side, 4, dtype="uint16", **place) as raster:
        for top in range(0, side, 500):
            raster.write(strip, window=((top, top + 500), (0, side)))


def rows(device: str = "cpu") -> Iterator[Row]:
    """The work is on the CPU whatever the device. It needs 13 GB in the temporary folder."""
    textures = _textures()
    with TemporaryDirectory() as name:
        folder = Path(name)
        originals = [folder / f"{number}.png" for number in range(len(textures))]
        for texture, path in zip(textures, originals, strict=True):
            # Pillow chooses a filter for each row, as the encoder of DOTA's files did.
            Image.fromarray(_repeated(texture, SIDE, SIDE)[..., ::-1]).save(path)
        yield from _rows_beside_peer(_link_scenes(originals, folder / "few", SCENES), folder)

        inputs = _link_scenes(originals, folder / "many", 10 * SCENES)
        our_ms, our_mib = _measure([*OURS, *inputs], folder / "ours", runs=1)
        work = f"Split {10 * SCENES} scenes of {SIDE} px, uncompressed"
        yield Row(work, "", None, our_ms, our_mib=our_mib)

        shutil.rmtree(folder / "ours")
        _write_large_tiff(textures[-1], folder / "large" / "scene.tif")
        our_ms, our_mib = _measure([*OURS, "--images", folder / "large"], folder / "ours", runs=1)
        work = "Split a 30,000 px GeoTIFF of four 16-bit bands, uncompressed"
        yield Row(work, "", None, our_ms, our_mib=our_mib)


if __name__ == "__main__":
    print(table(rows()))
