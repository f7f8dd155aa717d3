"""What a work folder keeps of how its run was started: the config and the command's flags."""

import json
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook

from gmiou_mmrotate.files import write_atomically

FLAGS = "flags.json"


def saved_config(runner: Any) -> Path:
    return Path(runner.work_dir, Path(runner.cfg.filename or runner.timestamp).stem + ".py")


class RecordHook(Hook):
    """Writes after the first step, so that settings that fail never replace ones that worked."""

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        first, runner.has_stepped = not runner.has_stepped, True
        if not (first and runner.rank == 0):
            return
        for folder in runner.output_folders():
            write_atomically(folder / FLAGS, json.dumps(runner.flags, indent=2) + "\n")
        path, source = saved_config(runner), Path(runner.cfg.filename or "")
        if path.parent.resolve() != source.resolve().parent or not runner.cfg.filename:
            write_atomically(path, runner.cfg.pretty_text)

    def after_test_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        runner.has_stepped = True
