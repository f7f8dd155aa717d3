"""Somewhere for the libraries' caches when the user has no writable home, as in a container."""

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_COMPILERS = ("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "MPLCONFIGDIR")
# Weights that are already in one of these folders of the user's cache can still be read.
_DOWNLOADS = {"HF_HOME": "huggingface", "TORCH_HOME": "torch"}


def _can_write(folder: Path) -> bool:
    """Whether `folder` can be written to, or made. One whose `~` stayed unexpanded cannot."""
    existing = (path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    nearest = next(existing, None) if folder.is_absolute() else None
    return nearest is not None and nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _homeless_variables() -> list[str]:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  (pathlib raises for an unknown user)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    names: list[str] = []
    if not _can_write(cache):
        names += _COMPILERS
        names += [name for name, sub in _DOWNLOADS.items() if not os.access(cache / sub, os.F_OK)]
    elif not _can_write(home / ".triton"):
        names.append("TRITON_CACHE_DIR")
    chosen = {*filter(os.environ.get, names)}
    if os.environ.get("TRITON_HOME"):
        chosen.add("TRITON_CACHE_DIR")
    return [name for name in names if name not in chosen]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a fork
        shutil.rmtree(folder, ignore_errors=True)


def provide_caches() -> None:
    """Point the caches that have no place at a private folder, which lasts as long as the process.

    It has to precede mmdet, whose import of imgaug fails if Numba has nowhere to write. The name is
    random because caches hold code: another user could fill a folder whose name is known.
    """
    if not (names := _homeless_variables()):
        return
    with suppress(OSError):  # with no temporary folder either, the DOTA tools still run
        folder = tempfile.mkdtemp(prefix="gmiou-")
        atexit.register(_remove, folder, os.getpid())
        os.environ.update({name: str(Path(folder, name.lower())) for name in names})
        if "numba" in sys.modules:
            sys.modules["numba"].config.reload_config()
