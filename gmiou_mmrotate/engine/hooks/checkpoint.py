"""A work folder's checkpoints: which to resume from, and when an old one may go."""

import re
import shutil
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, is_main_process
from mmengine.hooks import CheckpointHook

from gmiou_mmrotate.engine.hooks.record import FLAGS, saved_config
from gmiou_mmrotate.files import PARTIAL_SUFFIX

_USUAL_NAMES = ("epoch_{}.pth", "iter_{}.pth")


def _numbered(folder: Path, *templates: str) -> dict[Path, int]:
    """Each checkpoint's epoch or iteration."""
    found: dict[Path, int] = {}
    for template in (*_USUAL_NAMES, *templates):
        pattern = r"(\d+)".join(map(re.escape, re.split(r"\{.*?\}", template)))
        matches = ((path, re.fullmatch(pattern, path.name)) for path in folder.glob("*"))
        found |= {path: int(match[1]) for path, match in matches if match and match.groups()}
    return found


def latest_checkpoint(folder: Path, *templates: str) -> Path | None:
    """Found by name, since a kill can leave `last_checkpoint` empty or one save behind."""
    steps = _numbered(folder, *templates)
    return max(steps, key=steps.__getitem__, default=None)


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
        for path in self._doomed:
            if path.parent == folder:
                path.unlink(missing_ok=True)
        self._doomed.clear()


class SafeCheckpointHook(CheckpointHook):
    """MMEngine's hook, except that no checkpoint goes before its successor is whole."""

    file_backend: Any

    @classmethod
    def adopt(cls, hook: CheckpointHook) -> None:
        """Make a hook safe. If it is of a subclass, its own methods run inside ours."""
        own = type(hook)
        if not isinstance(hook, cls):
            hook.__class__ = cls if own is CheckpointHook else type(own.__name__, (cls, own), {})

    def folder(self, runner: Any) -> Path:
        """Where MMEngine will save, which it works out only when training starts."""
        if hasattr(self, "file_backend"):
            return Path(self.out_dir)
        if self.out_dir in (None, runner.work_dir):
            return Path(runner.work_dir)
        return Path(self.out_dir, Path(runner.work_dir).name)

    def before_train(self, runner: Any) -> None:
        folder, source = self.folder(runner), runner.resumed_from
        goes_on = source is not None and source.resolve().parent == folder.resolve()
        # A checkpoint names others of its run, which are in this folder only if it is too.
        info = runner.message_hub.runtime_info
        for key in [key for key in info if key.startswith(("best_ckpt", "keep_ckpt_ids"))]:
            named = info.pop(key)
            if goes_on and key == "keep_ckpt_ids":
                info[key] = named
            elif goes_on and Path(named).name.startswith("best_"):
                info[key] = str(folder / Path(named).name)
        super().before_train(runner)
        self.file_backend = _DeferredRemoval(self.file_backend)
        barrier()  # Another rank may still be reading a checkpoint that is about to move.
        if is_main_process():
            self._make_room(runner, folder, goes_on)

    def _make_room(self, runner: Any, folder: Path, goes_on: bool) -> None:
        """Move aside the checkpoints that are not this run's past, since it would replace them."""
        for left_by_a_kill in folder.glob(f".*.pth.*{PARTIAL_SUFFIX}"):
            left_by_a_kill.unlink()
        start = runner.epoch if self.by_epoch else runner.iter
        steps = _numbered(folder, self.filename_tmpl)
        others = [path for path, step in steps.items() if step > start or not goes_on]
        if others := others + ([] if goes_on else list(folder.glob("best_*.pth"))):
            shelf = runner.shelve(folder, [*others, *folder.glob("last_checkpoint")])
            for path in filter(Path.exists, (folder / FLAGS, saved_config(runner))):
                shutil.copy(path, shelf)

    def _save_checkpoint(self, runner: Any) -> None:
        super()._save_checkpoint(runner)
        self.file_backend.commit(Path(self.out_dir))

    def _save_best_checkpoint(self, runner: Any, metrics: dict) -> None:
        super()._save_best_checkpoint(runner, metrics)
        self.file_backend.commit(Path(self.out_dir))
