"""Splitting a set of scenes, several at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import psutil
from tqdm import tqdm

from gmiou_mmrotate.dota.folders import IMAGES, SCENE_LABELS, TILE_LABELS, DataFolder, gather_files
from gmiou_mmrotate.dota.images import Scene, open_scene
from gmiou_mmrotate.dota.labels import format_labels, read_labels
from gmiou_mmrotate.dota.split import resuming
from gmiou_mmrotate.dota.split.tile_files import with_mask, write_tile
from gmiou_mmrotate.dota.split.tile_labels import label_tiles
from gmiou_mmrotate.dota.split.tiling import Tiling
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.dota.tiles import Window, tile_name, windows
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import claim, write_atomically
from gmiou_mmrotate.parallel import default_workers, map_ahead

_MOST_MEMORY_BY_DEFAULT = 4 * 10**9  # A container may allow far less than the machine has free.


@dataclass
class SplitSummary:
    """`counts` has scenes, tiles, reused, empty, bytes, objects, degenerate, oversized, outside."""

    counts: Counter[str] = field(default_factory=Counter)
    conversions: dict[str, str] = field(default_factory=dict)  # by scene: bands and scaling
    failed: dict[str, str] = field(default_factory=dict)  # by scene: why it is left out
    warnings: list[str] = field(default_factory=list)


def split_scenes(
    images: Path,
    labels: Path | None,
    out: Path,
    size: int = 1024,
    gap: int = 150,
    rates: Sequence[float] = (1.0,),
    **options: Any,
) -> SplitSummary:
    """Split a folder of scenes. `options` are those of `split_files`."""
    files = gather_files([Path(images)], [Path(labels)] if labels else [])
    return split_files(files, Path(out), Tiling(size, gap, rates), **options)


def split_files(
    files: DataFolder,
    out: Path,
    tiling: Tiling,
    *,
    compress: bool = False,
    workers: int | None = None,
    memory: int | None = None,
    progress: bool = False,
) -> SplitSummary:
    """Split scenes into `out`, keeping the tiles that an earlier run made in the same way.

    Up to `workers` scenes are open at once, as far as they fit in `memory` bytes. A scene that
    cannot be read is left out and listed in the summary's `failed`.
    """
    if min(workers or 1, memory or 1) < 1:
        raise ValueError("workers and memory must be positive")
    summary = SplitSummary(warnings=files.warnings())
    sources = dict.fromkeys(files.images, "")
    plans: dict[str, tuple[int, list[Window]]] = {}
    for name, path in files.images.items():
        with _noting_failure(name, files, summary), open_scene(path, tiling.bands) as scene:
            check_file_name(name, "image")
            sources[name] = _stamp(scene, compress)
            cuts = windows(
                scene.width, scene.height, tiling.size, tiling.gap, tiling.rates, tiling.min_fill
            )
            plans[name] = scene.memory(max(window.size for window in cuts)), cuts

    settings = {**tiling.settings(), "labelled": bool(files.labels)}
    inputs = {path.parent for path in (*files.images.values(), *files.labels.values())}
    total = sum(len(cuts) for _, cuts in plans.values())
    memory = memory or min(psutil.virtual_memory().available // 2, _MOST_MEMORY_BY_DEFAULT)
    with claim(out):
        manifest = resuming.begin(out, settings, sources, inputs)
        with tqdm(desc=out.name, total=total, unit="tile", disable=not progress or None) as bar:
            cutter = _Cutter(files, out, tiling, compress, bar, summary)
            cutter.cut_all(plans, workers or default_workers(), memory)
        manifest.conversions, manifest.failed = summary.conversions, summary.failed
        resuming.finish(out, manifest, files.labels)
    return summary


def _stamp(scene: Scene, compress: bool) -> str:
    """When it changes, the scene's tiles are made again."""
    stats = [path.stat() for path in scene.files]
    size, time = sum(stat.st_size for stat in stats), sum(stat.st_mtime_ns for stat in stats)
    return f"bytes={size} mtime={time} compress={compress}" + " masked" * scene.masked


@contextmanager
def _noting_failure(name: str, files: DataFolder, summary: SplitSummary) -> Iterator[None]:
    """A fault in a scene's own files ends only that scene. One in the output ends the run."""
    try:
        yield
    except GmiouError as error:
        summary.failed[name] = str(error)
    except OSError as error:
        if str(error.filename) not in (str(files.images[name]), str(files.labels.get(name, ""))):
            raise
        summary.failed[name] = f"{error.filename}: {error.strerror}"


@dataclass(frozen=True)
class _Cutter:
    files: DataFolder
    out: Path
    tiling: Tiling
    compress: bool
    bar: tqdm
    summary: SplitSummary
    stopping: Event = field(default_factory=Event)

    def cut_all(
        self, plans: dict[str, tuple[int, list[Window]]], workers: int, memory: int
    ) -> None:
        """Largest first. Where few scenes fit in memory at once, each gets more threads."""
        by_need = sorted(plans, key=lambda name: -plans[name][0])
        for fit, group in groupby(by_need, lambda name: min(memory // plans[name][0], workers)):
            names = list(group)
            at_once = min(max(fit, 1), len(names))
            cut = partial(self._cut, threads=-(-workers // at_once))
            with ThreadPoolExecutor(at_once) as pool:
                try:
                    for counts in pool.map(cut, names, [plans[name][1] for name in names]):
                        self.summary.counts.update(counts)
                except BaseException:
                    # After Ctrl-C or a full disk, each thread finishes only the tile it is on.
                    self.stopping.set()
                    raise

    def _cut(self, name: str, cuts: list[Window], threads: int) -> Counter[str]:
        with _noting_failure(name, self.files, self.summary):
            counts = self._write_labels(name, cuts) if self.files.labels else Counter()
            counts.update(self._write_images(name, cuts, threads))
            return counts
        return Counter()

    def _write_labels(self, name: str, cuts: list[Window]) -> Counter[str]:
        source = self.files.labels[name]
        labels = read_labels(source)
        tiles, oversized, outside = label_tiles(labels, cuts, self.tiling.min_share)
        write_atomically(self.out / SCENE_LABELS / f"{name}.txt", source.read_bytes())
        for window, tile in zip(cuts, tiles, strict=True):
            path = self.out / TILE_LABELS / f"{tile_name(name, window)}.txt"
            write_atomically(path, format_labels(tile))
        return Counter(
            objects=len(labels.names) - outside,
            degenerate=labels.dropped,
            oversized=oversized,
            outside=outside,
        )

    def _write_images(self, name: str, cuts: list[Window], threads: int) -> Counter[str]:
        counts = Counter(scenes=1)
        with open_scene(self.files.images[name], self.tiling.bands) as scene:
            tiles = self._missing_tiles(name, scene, cuts, counts)
            for size in map_ahead(lambda tile: write_tile(*tile, self.compress), tiles, threads):
                counts.update(tiles=1, bytes=size)
            if scene.conversion:
                self.summary.conversions[name] = scene.conversion
        return counts

    def _missing_tiles(
        self, name: str, scene: Scene, cuts: list[Window], counts: Counter[str]
    ) -> Iterator[tuple[Path, np.ndarray]]:
        for window in cuts:
            if self.stopping.is_set():
                raise CancelledError
            image = self.out / IMAGES / (tile_name(name, window) + self.tiling.suffix)
            labels = self.out / TILE_LABELS / f"{image.stem}.txt"
            if scene.masked and not _size(labels) and not scene.has_data(window):
                image.unlink(missing_ok=True)
                labels.unlink(missing_ok=True)
                counts.update(empty=1)
            elif size := _size(image):  # A power cut can leave a renamed file empty.
                counts.update(tiles=1, reused=1, bytes=size)
            else:
                pixels = scene.read(window, self.tiling.padding)
                if scene.masked and image.suffix == ".png":
                    pixels = with_mask(pixels, scene.valid(*scene.clip(window)))
                yield image, pixels
            self.bar.update()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
