"""The closing lines of `gmiou train`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from tqdm import tqdm

from gmiou_mmrotate.datasets.folder import open_scenes
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.hooks.results import BEST, CURVES, METRICS, ResultsHook, main_scores


def summary(runner: Any, results: ResultsHook) -> Iterator[str]:
    best, folder = results.best, Path(runner.cfg.work_dir)
    unit = "epoch" if results.unit == "epoch" else "iteration"
    ending = "Stopped early" if getattr(runner.train_loop, "stop_training", False) else "Finished"
    took = tqdm.format_interval(monotonic() - runner.started)
    yield f"{ending} at {unit} {getattr(runner, results.unit)}, after {took}."
    if scores := main_scores(best):
        listed = ", ".join(f"{name} {100 * value:.1f}" for name, value in scores.items())
        kind = "held-out" if best["held_out"] else "validation"
        where = f"on {best['scenes']:,} {kind} scene(s)" if "scenes" in best else "in validation"
        yield f"Best: {listed} {where}, at {unit} {best[results.unit]}."
    else:
        yield f"With no validation score, {BEST} has the last weights."
    if absent := [name for name, row in best.get("per_class", {}).items() if not row["objects"]]:
        yield f"The score leaves out {some_of(absent)}, of which those scenes have no object."
    yield f"Saved {BEST}, {METRICS} and {CURVES} in {folder}"
    yield f"Next: {shlex.join(_prediction(runner.cfg, folder / BEST))}"


def _prediction(cfg: Any, checkpoint: Path) -> list[str]:
    """The command that shows what the model finds in one image, if possible a new one to it."""
    image = "IMAGE"
    for _, dataset in config.folder_datasets(cfg, ["val", "train"])[:1]:
        images = open_scenes(dataset["data_root"], dataset.get("scenes"), None).images
        image = str(next(iter(images.values())))
    command = ["gmiou", "predict", str(checkpoint), image, "--out", "found"]
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    modules = [imports] if isinstance(imports, str) else imports
    if own := [module for module in modules if module.partition(".")[0] != "gmiou_mmrotate"]:
        command += ["--custom-imports", *own]
    return command
