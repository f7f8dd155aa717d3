"""Cutting scenes and their labels into tiles."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gmiou_mmrotate.dota.bands import AUTOMATIC, Bands
from gmiou_mmrotate.dota.folders import IMAGES, SCENE_LABELS, TILE_LABELS, DataFolder, gather_files
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.images.scene import Scene
from gmiou_mmrotate.dota.labels import format_labels, read_labels
from gmiou_mmrotate.dota.split import resuming
from gmiou_mmrotate.dota.split.tile_files import TILE_SUFFIXES, write_tile
from gmiou_mmrotate.dota.split.tile_labels import label_tiles
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.dota.tiles import PADDING, Window, tile_name, window_shapes, windows
from gmiou_mmrotate.dota.workers import Workers, default_memory
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.parallel import default_workers


@dataclass(frozen=True)
class Tiling:
    """All that decides a tile's name, pixels and labels. A folder holds tiles of one tiling."""

    size: int | Sequence[int] = 1024
    gap: int | Sequence[int] = 150
    rates: Sequence[float] = (1.0,)
    min_fill: float = 0.6  # of a window, by the scene
    min_share: float = 0.7  # of an object, in a window
    padding: Sequence[int] | None = PADDING
    suffix: str = ".png"
    bands: Bands = AUTOMATIC

    def __post_init__(self) -> None:
        window_shapes(self.size, self.gap, self.rates)
        if not (0 <= self.min_fill < 1 and 0 <= self.min_share <= 1):
            raise ValueError("the least fill must lie in [0, 1), and the least share in [0, 1]")
        padding = PADDING if self.padding is None else self.padding
        if len(padding) != 3 or not all(0 <= value <= 255 for value in padding):
            raise ValueError("the padding must be blue, green and red, each from 0 to 255")
        if self.suffix not in TILE_SUFFIXES:
            raise ValueError(f"tiles can be {', '.join(TILE_SUFFIXES)}, not {self.suffix}")

    def settings(self) -> dict[str, Any]:
        """As plain data, the same for any two ways to ask for the same windows."""
        settings = asdict(self)
        shapes = window_shapes(*(settings.pop(name) for name in ("size", "gap", "rates")))
        return {"sizes_and_gaps": sorted(set(shapes)), **settings}


@dataclass
class SplitSummary:
    """`counts` has scenes, tiles, reused, bytes, objects, degenerate, oversized and outside."""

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
            stat = path.stat()
            sources[name] = f"bytes={stat.st_size} mtime={stat.st_mtime_ns} compress={compress}"
            cuts = windows(
                scene.width, scene.height, tiling.size, tiling.gap, tiling.rates, tiling.min_fill
            )
            plans[name] = scene.memory(max(window.size for window in cuts)), cuts

    settings = {**tiling.settings(), "labelled": bool(files.labels)}
    inputs = {path.parent for path in (*files.images.values(), *files.labels.values())}
    manifest = resuming.begin(out, settings, sources, inputs)
    total = sum(len(cuts) for _, cuts in plans.values())
    with (
        tqdm(desc=out.name, total=total, unit="tile", disable=None if progress else True) as bar,
        Workers(workers or default_workers(), memory or default_memory()) as pool,
    ):
        cutter = _Cutter(files, out, tiling, compress, pool, bar, summary)
        jobs = [(need, partial(cutter.cut, name, cuts)) for name, (need, cuts) in plans.items()]
        for counts in pool.run_scenes(jobs):
            summary.counts.update(counts)
    manifest.conversions, manifest.failed = summary.conversions, summary.failed
    resuming.finish(out, manifest)
    return summary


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
    pool: Workers
    bar: tqdm
    summary: SplitSummary

    def cut(self, name: str, cuts: list[Window]) -> Counter[str]:
        with _noting_failure(name, self.files, self.summary):
            counts = self._write_labels(name, cuts) if self.files.labels else Counter()
            counts.update(self._write_images(name, cuts))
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

    def _write_images(self, name: str, cuts: list[Window]) -> Counter[str]:
        paths = {w: self.out / IMAGES / (tile_name(name, w) + self.tiling.suffix) for w in cuts}
        # A power cut can leave a renamed file empty.
        missing = {w: p for w, p in paths.items() if not (p.exists() and p.stat().st_size)}
        reused = len(paths) - len(missing)
        self.bar.update(reused)
        with open_scene(self.files.images[name], self.tiling.bands) as scene:
            self.pool.run_tiles(self._tile_jobs(scene, missing))
            if scene.conversion:
                self.summary.conversions[name] = scene.conversion
        size = sum(path.stat().st_size for path in paths.values())
        return Counter(scenes=1, tiles=len(paths), reused=reused, bytes=size)

    def _tile_jobs(self, scene: Scene, paths: dict[Window, Path]) -> Iterator[Callable[[], None]]:
        for window, path in paths.items():
            yield partial(write_tile, path, scene.read(window, self.tiling.padding), self.compress)
            self.bar.update()
