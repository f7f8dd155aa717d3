"""The `gmiou` command.

Each command is a module here with `add_arguments(parser)` and `run(args)`, which returns the exit
status or None. Only the chosen one is imported, so the DOTA tools start without torch.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from time import monotonic

from gmiou_mmrotate import __version__
from gmiou_mmrotate.cli._imports import importing
from gmiou_mmrotate.errors import GmiouError

COMMANDS = {
    "demo": "draw scenes, then train and score on them",
    "split": "cut scenes and their labels into tiles",
    "train": "train a detector",
    "test": "score a checkpoint on whole scenes, or write a submission",
    "merge": "merge tile detections into scenes",
    "eval": "score detections by DOTA's protocol",
    "predict": "detect objects in images of any size",
    "convert": "convert labels to and from DOTA's format",
    "check": "report on a data set before training",
    "export": "write a checkpoint as ONNX",
    "doctor": "check the installation",
}
_EXTRA_OF_MODULE = {
    **dict.fromkeys(["torch", "torchvision", "mmengine", "mmcv", "mmdet", "mmrotate"], "stack"),
    **dict.fromkeys(["onnx", "onnxruntime", "onnxscript"], "onnx"),
    "matplotlib": "plots",
}


def _run(argv: Sequence[str]) -> int:
    started = monotonic()  # before the imports, which --minutes counts too
    parser = argparse.ArgumentParser(prog="gmiou", description="Rotated-object detection.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            with importing():
                command = import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv, argparse.Namespace(argv=argv, started=started))
    return command.run(args) or 0


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        print("gmiou: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if not (message := explain(error)):
            raise
        print(f"gmiou: {message}", file=sys.stderr)
        return 1


def explain(error: Exception) -> str | None:
    """One line for a fault that the user can mend, and None for a bug."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, GmiouError | OSError):
        # torch gives the error of a loader's worker its type, and its traceback as the message.
        in_worker = re.search(rf"(?ms).*^[\w.]*{type(error).__name__}: (.*)", str(error))
        return in_worker[1].strip() if in_worker else str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRA_OF_MODULE:
        extra = _EXTRA_OF_MODULE[error.name]
        return f'{error.name} is not installed: run pip install ".[{extra}]" in the checkout'
    if isinstance(error, ImportError) and "cannot open shared object file" in str(error):
        return f"{error}; run gmiou doctor for the fix"
    return None
