"""A work folder's checkpoints: which to resume from, and when an old one may go."""

import re
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, is_main_process
from mmengine.hooks import CheckpointHook

from gmiou_mmrotate.files import PARTIAL_SUFFIX

_NUMBERED = re.compile(r"(?:epoch|iter)_(\d+)\.pth")


def _numbered(folder: Path) -> list[Path]:
    matches = ((_NUMBERED.fullmatch(path.name), path) for path in folder.glob("*.pth"))
    return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]


def latest_checkpoint(folder: Path) -> Path | None:
    """Found by name, since a kill can leave `last_checkpoint` empty or one save behind."""
    return next(reversed(_numbered(folder)), None)


class _DeferredRemoval:
    """A file backend whose removals wait for `commit`."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._doomed: list[Path] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def remove(self, path: str) -> None:
        self._doomed.append(Path(path))

    rmtree = remove

    def commit(self, folder: Path) -> None:
        # A resumed run takes these names from its checkpoint, which may have come from elsewhere.
        for path in self._doomed:
            if path.parent == folder and path.suffix == ".pth":
                path.unlink(missing_ok=True)
        self._doomed.clear()


class SafeCheckpointHook(CheckpointHook):
    """MMEngine's hook, except that no checkpoint goes before its successor is whole."""

    file_backend: Any

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        self.file_backend = _DeferredRemoval(self.file_backend)
        barrier()  # Another rank may still be reading a checkpoint that is about to move.
        if not is_main_process():
            return
        folder = Path(self.out_dir)
        for left_by_a_kill in folder.glob(f".*.pth.*{PARTIAL_SUFFIX}"):
            left_by_a_kill.unlink()
        # Checkpoints beyond the starting point are another run's. This one would overwrite them.
        start = runner.epoch if self.by_epoch else runner.iter
        foreign = [p for p in _numbered(folder) if int(p.stem.rpartition("_")[2]) > start]
        if foreign := foreign + ([] if runner.iter else list(folder.glob("best_*.pth"))):
            shelf = folder / f"before_{runner.timestamp}"
            shelf.mkdir(exist_ok=True)
            for path in (*foreign, *folder.glob("last_checkpoint")):
                path.rename(shelf / path.name)
            runner.logger.warning(f"The checkpoints of an earlier run are now in {shelf}")

    def _save_checkpoint(self, runner: Any) -> None:
        super()._save_checkpoint(runner)
        self.file_backend.commit(Path(self.out_dir))

    def _save_best_checkpoint(self, runner: Any, metrics: dict) -> None:
        super()._save_best_checkpoint(runner, metrics)
        self.file_backend.commit(Path(self.out_dir))
