"""How a command's results enter a folder without harm to its inputs or to what is there.

Results are written aside, and moved in together. What they displace is kept in `before_TIME/`.
"""

import filecmp
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import PARTIAL_SUFFIX, claim


def spare_inputs(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse to go on if a file or folder is among both, by whatever path or link."""
    written = set(map(_identity, outputs)) - {None}
    for path in inputs if written else ():
        if _identity(path) in written:
            raise GmiouError(f"{path} is both read and written: choose another output")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        stat = Path(os.path.realpath(path)).stat()
    except OSError:
        return None
    return stat.st_dev, stat.st_ino


def new_shelf(folder: Path) -> Path:
    """An unused name for the subfolder that keeps a folder's earlier results."""
    shelf = folder / time.strftime("before_%Y%m%d_%H%M%S")
    while shelf.exists():
        shelf = shelf.with_name(shelf.name + "_")
    return shelf


def shelve(folder: Path, paths: Iterable[Path], shelf: Path | None = None) -> Path:
    """Move these files of `folder` to a shelf, by default a new one, and return it."""
    shelf = shelf or new_shelf(folder)
    _move_all([(path, shelf / path.relative_to(folder)) for path in paths])
    return shelf


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """All of them, or none. Each target is free by the time that its turn comes."""
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            shutil.move(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                shutil.move(target, source)
        raise


class Stage:
    """A hidden folder, `path`, in which results wait under the names that they will have in `out`.

    It lies inside `out`, since that may be a mount point. Names are relative paths.
    """

    def __init__(self, out: Path, job: str) -> None:
        self.out, self.path = out, out / f".{job}{PARTIAL_SUFFIX}"
        self.shelf: Path | None = None  # once something has been put on it

    def __enter__(self) -> "Stage":
        shutil.rmtree(self.path, ignore_errors=True)  # what a killed command left
        self.path.mkdir(parents=True)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        # A full disk's error names no file, or one that is gone by now.
        if isinstance(error, OSError) and error.errno:
            named = f"{error.filename}{error.filename2}"
            if not error.filename or self.path.name in named:
                error.filename = str(self.out)

    def _repeats(self, name: Path) -> bool:
        new, old = self.path / name, self.out / name
        return new.is_file() and old.is_file() and filecmp.cmp(new, old, shallow=False)

    def displaced(self, names: Iterable[Path]) -> list[Path]:
        """Of one result's names, those that `out` has, unless the stage has an equal of each."""
        present = [name for name in names if os.path.lexists(self.out / name)]
        return [] if all(map(self._repeats, present)) else present

    def publish(self, names: Iterable[Path], earlier: Iterable[Path] = ()) -> None:
        """Shelve `earlier`, then move in whichever of `names` were written, over what is left.

        The old files all go before a new one comes, so that not even a kill mixes the two.
        """
        shelf = self.shelf or new_shelf(self.out)
        old = {name: shelf / name for name in earlier}
        shelves = bool(old)
        new = [name for name in names if (self.path / name).exists()]
        new = [name for name in new if name in old or not self._repeats(name)]
        for name in new:
            if os.path.lexists(self.out / name):
                old.setdefault(name, self.path / ".replaced" / name)
        _move_all(
            [(self.out / name, target) for name, target in old.items()]
            + [(self.path / name, self.out / name) for name in new]
        )
        self.shelf = shelf if shelves else self.shelf

    def replace(self, earlier: Iterable[Path] = ()) -> None:
        """Publish all the stage's files as one result, in the place of the files `earlier`."""
        files = sorted(filter(Path.is_file, self.path.rglob("*")))
        names = [path.relative_to(self.path) for path in files]
        old = [path.relative_to(self.out) for path in earlier]
        self.publish(names, self.displaced(dict.fromkeys([*old, *names])))

    def notes(self) -> list[str]:
        return [f"The earlier results are now in {self.shelf}"] if self.shelf else []


@contextmanager
def staged(out: Path, job: str) -> Iterator[Stage]:
    """Claim `out` and open a stage in it. A job that fails leaves no empty folder behind."""
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        with claim(out), Stage(out, job) as stage:
            yield stage
    except BaseException:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        raise
