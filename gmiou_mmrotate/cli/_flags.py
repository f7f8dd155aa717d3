"""The flags of `gmiou train` that a run remembers, so that `--resume` needs none of them again."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from gmiou_mmrotate.errors import GmiouError

_TYPES = dict(
    config=str,
    data=str,
    val_data=str,
    no_val=bool,
    labels=str,
    size=int,
    gpus=int,
    minutes=float,
    epochs=int,
    batch=int,
    lr=float,
    weights=str,
    amp=bool,
    count_difficult=bool,
    cfg_options=list,
)
_PATHS = ("data", "val_data", "labels")
_PATHS_OR_NAMES = ("config", "weights")
# Flags that stand for one setting each.
_SETTINGS = {
    "epochs": "train_cfg.max_epochs",
    "batch": "train_dataloader.batch_size",
    "lr": "optim_wrapper.optimizer.lr",
    "weights": "load_from",
}
# The remembered --cfg-options that give way to a flag that is given anew.
_OVERRULED = {
    "data": r"[^=]*\.data_root=",
    "val_data": r"(val|test)_dataloader\.[^=]*data_root=",
    "no_val": r"(val|test)_",
    "size": r"[^=]*\.pipeline\.\d+\.size=",
    **{name: re.escape(key) + "=" for name, key in _SETTINGS.items()},
}
# A flag, and those that cannot be given with it. If they are only remembered, they give way.
_EXCLUDED = {"epochs": ("minutes",), "no_val": ("val_data", "labels", "count_difficult")}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option_keys(args: argparse.Namespace) -> list[str]:
    return [word.partition("=")[0] for word in args.cfg_options]


def refuse_contradictions(args: argparse.Namespace) -> None:
    given = {name for name in _TYPES if getattr(args, name) is not None}
    for name in sorted(given):
        others = [_flag(other) for other in _EXCLUDED.get(name, ()) if other in given]
        others += [
            f"--cfg-options {key}" for key in _option_keys(args) if key == _SETTINGS.get(name)
        ]
        if others:
            raise GmiouError(f"{_flag(name)} contradicts {others[0]}: drop one of them")


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """As plain data that means the same in any current folder."""
    flags = {name: value for name in _TYPES if (value := getattr(args, name))}
    files = [name for name in _PATHS_OR_NAMES if name in flags and Path(flags[name]).is_file()]
    paths = [name for name in _PATHS if name in flags] + files
    return flags | {name: str(Path(flags[name]).absolute()) for name in paths}


def read_flags(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        if not all(isinstance(value, _TYPES[name]) for name, value in stored.items()):
            raise ValueError("a flag has a value of the wrong type")
    except (AttributeError, KeyError, ValueError) as error:
        raise GmiouError(f"{path} is damaged ({error}): delete it, and repeat the flags") from None
    return stored


def recall_flags(args: argparse.Namespace, stored: dict[str, Any]) -> dict[str, Any]:
    """Fill in from `stored` what `args` lacks, and return that part."""
    given, keys = given_flags(args), _option_keys(args)
    outdated = {"cfg_options", *(other for name in given for other in _EXCLUDED.get(name, ()))}
    outdated |= {name for name, key in _SETTINGS.items() if key in keys}
    if args.val_data:
        outdated.add("no_val")
    if args.launcher != "none" and not args.parent:
        outdated.add("gpus")  # Another launcher has started the ranks.
    overruled = [pattern for name, pattern in _OVERRULED.items() if name in given]
    overruled += [re.escape(key) + "[.=]" for key in ["work_dir", *keys]]
    words = map(str, stored.get("cfg_options", []))
    options = [word for word in words if not any(re.match(each, word) for each in overruled)]
    lacking = [name for name in stored if name not in outdated and getattr(args, name) is None]
    recalled = {name: stored[name] for name in lacking}
    vars(args).update(recalled, cfg_options=options + args.cfg_options)
    return recalled | ({"cfg_options": options} if options else {})
