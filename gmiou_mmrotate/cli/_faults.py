"""Turning a config's faults into one line, while a bug in a user's class keeps its traceback."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import torch

from gmiou_mmrotate.cli import explain
from gmiou_mmrotate.errors import GmiouError

_STACK = re.compile(r"gmiou_mmrotate|mm[a-z0-9]+|torch(vision)?|addict|cv2|numba|numpy|yaml")
_LONGEST_CAUSE = 300


@contextmanager
def config_faults() -> Iterator[None]:
    """Around a job. Until its first step is done, what the libraries raise is the config's fault.

    They raise every kind of exception, so only where it came from can tell.
    """
    try:
        yield
    except Exception as error:
        frames = list(_frames(error))
        owners = [frame.f_locals.get("self") for frame, _ in frames]
        files = [frame.f_code.co_filename for frame, _ in frames if not _is_config(frame)]
        # A loader's worker sends its traceback as text.
        files += re.findall(r'^  File "(.+)", line', str(error), re.MULTILINE)
        if (
            explain(error)
            or sys.flags.dev_mode
            or any(getattr(owner, "__dict__", {}).get("has_stepped") for owner in owners)
            or not all(map(_is_library, files))
        ):
            raise
        raise GmiouError(
            f"{_place(frames, owners)}: {_cause(error)} (PYTHONDEVMODE=1 shows the traceback)"
        ) from error


def _frames(error: BaseException | None) -> Iterator[tuple[FrameType, int]]:
    """From the outermost inwards. MMEngine often raises one exception in place of another."""
    while error:
        yield from traceback.walk_tb(error.__traceback__)
        error = error.__context__


def _is_config(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and "__spec__" not in frame.f_globals


def _is_library(file: str) -> bool:
    path = Path(file)
    standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return (
        file.startswith("<")
        or (standard and "site-packages" not in path.parts)
        or any(
            path.is_relative_to(folder)
            for name in filter(_STACK.fullmatch, list(sys.modules))
            for folder in getattr(sys.modules[name], "__path__", [])
        )
    )


def _place(frames: list[tuple[FrameType, int]], owners: list[object]) -> str:
    for frame, line in reversed(frames):
        name, variables = frame.f_code.co_name, frame.f_locals
        if _is_config(frame) and frame.f_code.co_filename:
            return f"{frame.f_code.co_filename}, line {line}"
        if name == "build_from_cfg" and (built := variables.get("obj_type")):
            return f"cannot build {getattr(built, '__name__', built)}"
        if frame.f_globals.get("__name__") == "mmengine.config.config" and "filename" in variables:
            return f"cannot read {variables['filename']}"
    layers = [owner for owner in owners if isinstance(owner, torch.nn.Module)]
    names = {layer: name for name, layer in layers[0].named_modules()} if layers else {}
    if name := next((names[layer] for layer in reversed(layers) if names.get(layer)), ""):
        return f"the config's model fails in {name.removeprefix('module.')}"
    return "the config cannot run"


def _cause(error: Exception) -> str:
    text = error.args[0] if isinstance(error, KeyError) and error.args else error
    lines = str(text).strip().splitlines()
    ends = " ... ".join(line.strip() for line in lines[:1] + lines[1:][-1:])
    return f"{type(error).__name__}: {ends}"[:_LONGEST_CAUSE]
