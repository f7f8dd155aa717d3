"""The flags of `gmiou train` that a run remembers, so that `--resume` needs none of them again."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from gmiou_mmrotate.errors import GmiouError

_TYPES = dict(
    data=str,
    val_data=str,
    labels=str,
    size=int,
    gpus=int,
    minutes=float,
    amp=bool,
    count_difficult=bool,
    cfg_options=list,
)
_PATHS = ("data", "val_data", "labels")
# The remembered --cfg-options that give way to a flag that is given anew.
_OVERRULED = {
    "data": r"[^=]*\.data_root=",
    "val_data": r"(val|test)_dataloader\.[^=]*data_root=",
    "size": r"[^=]*\.pipeline\.\d+\.size=",
}


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """As plain data that means the same in any current folder."""
    flags = {name: value for name in _TYPES if (value := getattr(args, name))}
    return flags | {name: str(Path(flags[name]).absolute()) for name in _PATHS if name in flags}


def recall_flags(args: argparse.Namespace, path: Path) -> dict[str, Any]:
    """Fill in from `path` what `args` lacks, and return that part."""
    try:
        stored = json.loads(path.read_bytes())
        if not all(isinstance(value, _TYPES[name]) for name, value in stored.items()):
            raise ValueError("a flag has a value of the wrong type")
    except (AttributeError, KeyError, ValueError) as error:
        raise GmiouError(f"{path} is damaged ({error}): delete it, and repeat the flags") from None
    if args.launcher != "none" and not args.parent:
        stored.pop("gpus", None)  # Another launcher has started the ranks.
    overruled = [pattern for name, pattern in _OVERRULED.items() if getattr(args, name)]
    keys = ["work_dir", *(word.partition("=")[0] for word in args.cfg_options)]
    overruled += [re.escape(key) + "[.=]" for key in keys]
    words = map(str, stored.pop("cfg_options", []))
    options = [word for word in words if not any(re.match(each, word) for each in overruled)]
    recalled = {name: value for name, value in stored.items() if getattr(args, name) is None}
    vars(args).update(recalled, cfg_options=options + args.cfg_options)
    return recalled | ({"cfg_options": options} if options else {})
