"""Compares box losses and angle codes in training, and prints a table for each data set.

    python -m tools.experiments.training data/ssdd data/vhr10

Each variant's weight is searched on held-out training images. It then trains on all training
images with each seed, and is scored on whole test images. Each run is added to the results file as
it ends, and is not run again.
"""

import argparse
import gc
import json
import math
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import torch

from gmiou_mmrotate.cli._jobs import build_runner
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.fast.ladder import Tier
from gmiou_mmrotate.fast.model import FastModel
from tools.experiments.data import Splits, prepare
from tools.experiments.report import Results, markdown_table, processor
from tools.experiments.variants import VARIANTS

KEYS = ("AP50", "AP75", "AP50:95")
_MOST_WEIGHTS = 6


def train(run: dict[str, Any], splits: Splits) -> dict[str, float | str]:
    """The scores of one run. A number of steps, and not of minutes, makes machines agree."""
    cfg, start = config.load_config(run["config"]), time.process_time()
    folders = (splits.fit, splits.held_out) if run["search"] else (splits.train, splits.test)
    for stage, folder in zip(("train", "val"), folders, strict=True):
        config.set_data(cfg, stage, folder)
    config.drop_stages(cfg, "test")
    # Replaced whole, and not merged.
    for setting, value in VARIANTS[run["variant"]].head(run["weight"]).items():
        cfg.model.bbox_head[setting] = value
    config.settle_classes(cfg)
    config.settle_inputs(cfg)
    loader, epochs = cfg.train_dataloader, cfg.train_cfg.max_epochs
    loader.dataset.windows_per_epoch = math.ceil(run["steps"] / epochs) * loader.batch_size
    cfg.train_cfg.val_interval, cfg.default_hooks.checkpoint = epochs, None
    # Area AP, since the 11-point rule cannot pass 0.91 while one object is missed.
    cfg.val_evaluator = dict(type="DOTASceneMetric", ap_rule="area")
    cfg.update(log_level="ERROR", randomness=dict(seed=run["seed"]), experiment_name=str(start))
    with tempfile.TemporaryDirectory(dir=splits.train.parent) as cfg.work_dir:
        runner = build_runner(cfg)
        runner.train()
    scores = {key: runner.message_hub.get_scalar(f"val/dota/{key}").current() for key in KEYS}
    how = _tier_and_precision(runner.model)
    del runner
    gc.collect()
    torch.cuda.empty_cache()
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else processor()
    return {**scores, "cpu_seconds": round(time.process_time() - start), "on": f"{device}: {how}"}


def _tier_and_precision(model: Any) -> str:
    if not isinstance(model, FastModel) or model.step.tier is Tier.PLAIN:
        return "plain, fp32"
    return f"{model.step.tier.value}, {model.network.settings.precision}"


def _all_at_once(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """For calls that wait on the pool of runs. The rest go on if one fails, but not on Ctrl+C."""
    with ThreadPool(len(items := list(items))) as threads:
        return threads.map(function, items)


def best_weight(score: Callable[[float], float], start: float) -> float:
    """Try half and twice the best weight so far, until it has a worse one on each side."""
    scores = {start: score(start)}
    while True:
        best = max(scores, key=scores.__getitem__)
        untried = [weight for weight in (best / 2, best * 2) if weight not in scores]
        if not untried or len(scores) >= _MOST_WEIGHTS:
            return best
        scores |= zip(untried, _all_at_once(score, untried), strict=True)


def study(run: Callable[..., dict], name: str, seeds: int) -> list[str]:
    """A variant's row of the table."""
    if weight := VARIANTS[name].weight:
        weight = best_weight(lambda w: run(name, w, seed=0, search=True)["AP50:95"], weight)
    results = _all_at_once(partial(run, name, weight, search=False), range(seeds))
    return [name, f"{weight:g}", *(_spread([100 * r[key] for r in results]) for key in KEYS)]


def _spread(values: Sequence[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path, help="with train/, and test/ or val/")
    parser.add_argument("--config", default="gmiou_retinanet_small")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, which may share a GPU")
    args = parser.parse_args(argv)
    results = Results(args.results)
    # After a KeyboardInterrupt, a worker would go on to its next run.
    ends_on_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pool = ProcessPoolExecutor(args.jobs, get_context("spawn"), ends_on_ctrl_c)

    def run(data: str, splits: Splits, name: str, weight: float, seed: int, search: bool) -> dict:
        settings = dict(data=data, config=args.config, steps=args.steps, variant=name)
        settings |= dict(weight=weight, seed=seed, search=search)
        result = results.get(settings, lambda: pool.submit(train, settings, splits).result())
        print(json.dumps(result, ensure_ascii=False), flush=True)
        return result

    def table(root: Path) -> str:
        on_data = partial(run, name := root.resolve().name, prepare(root, Path(copies, name)))
        rows = _all_at_once(partial(study, on_data, seeds=args.seeds), args.variants)
        return f"\n{root}\n\n{markdown_table(['Variant', 'Weight', *KEYS], rows)}\n"

    with tempfile.TemporaryDirectory() as copies:
        try:
            print(*_all_at_once(table, args.data), sep="\n")
        finally:
            pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
