"""Writing so that no reader sees half a file, and no two commands share a folder."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gmiou_mmrotate.errors import GmiouError

PARTIAL_SUFFIX = ".partial"
LOCK_NAME = ".gmiou.lock"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write aside, and rename it to `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield aside
        aside.replace(path)
    except OSError as error:
        # Users know the file by its final name, and a full disk's error names none.
        if error.errno and error.filename in (None, str(aside)):
            error.filename = str(path)
        raise
    finally:
        aside.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    with atomic_path(path) as aside:
        aside.write_bytes(content.encode() if isinstance(content, str) else content)


def crc32(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Make `folder`, and refuse every other claim on it until the block or the process ends.

    Subfolders and readers are not affected. Of a job's ranks, only the first claims. The folder
    holds a file named `LOCK_NAME` meanwhile; one left by a killed process locks nothing.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder.absolute() / LOCK_NAME
    with path.open("ab") as file:
        if not _lock(file, path):
            raise GmiouError(
                f"another gmiou command is writing to {folder}: wait for it, or use another folder"
            )
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _lock(file: IO[bytes], path: Path) -> bool:
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file between our opening and our locking it.
        ours = os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (BlockingIOError, FileNotFoundError):
        return False
    except (ImportError, OSError):
        return True  # Windows and some network file systems have no such locks.
    # A forked worker would keep the lock for as long as it outlives its parent.
    os.register_at_fork(after_in_child=file.close)
    return ours
