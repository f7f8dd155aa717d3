"""Trains each variant of a study over several seeds, and prints its table.

    python -m tools.experiments.training STUDY... --ssdd data/ssdd --out work_dirs/studies

Every fifth training image is held out for choosing among variants; the test split only reports.
Finished runs are kept in OUT/runs.jsonl and are not run again.
"""

import argparse
import gc
import json
import multiprocessing
import shutil
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from gmiou_mmrotate.dota.folders import IMAGES, LABELS, open_folder
from gmiou_mmrotate.dota.images import open_scene
from gmiou_mmrotate.dota.labels import Labels, format_labels, read_labels
from gmiou_mmrotate.dota.synthetic import write_scenes
from gmiou_mmrotate.dota.tiles import Window
from gmiou_mmrotate.files import write_atomically
from tools.experiments import variants
from tools.experiments.report import markdown_table, save_plot
from tools.experiments.variants import Changes

SSDD_CONFIG = "gmiou_retinanet_dcl_ssdd"
KEYS = ("AP50", "AP75", "AP50:95")
_CHIP = 128
_DRAWN_SIZE = 96
_DRAWN_SCENES = (1200, 200, 200)


class Study(NamedTuple):
    data: str
    shared: Changes
    variants: dict[str, Changes]


_LOSSES = {**variants.BOX_LOSSES, **variants.ANGLE_CODES}
STUDIES = {
    "losses": Study("held_out", variants.SMALL, _LOSSES),
    "squares": Study(
        "drawn",
        {"config": "gmiou_retinanet_dcl_demo", "size": _DRAWN_SIZE, "train_cfg.max_epochs": 8},
        _LOSSES,
    ),
    "recipe": Study("held_out", variants.SMALL, variants.RECIPE),
    "losses-cut-down": Study("chips", variants.CUT_DOWN, _LOSSES),
    "recipe-cut-down": Study("chips", variants.CUT_DOWN, variants.RECIPE),
    "plain": Study("held_out", variants.SMALL, {"Fast path": {}, "Plain path": {"fast": False}}),
    "full": Study(
        "ssdd",
        {},
        {
            "KFIoU": variants.BOX_LOSSES["KFIoU"],
            "Default": {},
            "Tuned": {"config": "gmiou_retinanet_tuned"},
        },
    ),
}
# The runs of `losses` that are also scored on the way, for the convergence plot.
CURVES = ("GMIoU", "KFIoU")


def _write_chips(source: Path, folder: Path) -> None:
    """For each ship, a square of the image that has its centre somewhere in the middle half."""
    scenes, rng = open_folder(source), np.random.default_rng(0)
    for name, path in scenes.images.items():
        labels = read_labels(scenes.labels[name])
        centres = labels.polygons.mean(1)
        with open_scene(path) as scene:
            for index, centre in enumerate(centres):
                corner = (centre - _CHIP * rng.uniform(0.25, 0.75, 2)).clip(0).astype(int)
                polygons = labels.polygons - corner
                outside = ((polygons < 0) | (polygons > _CHIP)).any(2)
                seen = (abs(centres - corner - _CHIP / 2) < _CHIP / 2).all(1)
                # Marked as cut, so that scoring passes over the ships that leave the chip.
                chip = Labels(polygons[seen], ["ship"] * seen.sum(), 2 * outside.any(1)[seen])
                pixels = cv2.imencode(".png", scene.read(Window(*corner.tolist(), _CHIP)))[1]
                write_atomically(folder / IMAGES / f"{name}_{index}.png", pixels.data)
                write_atomically(folder / LABELS / f"{name}_{index}.txt", format_labels(chip))


def prepare(data: str, ssdd: Path, out: Path) -> dict[str, Path]:
    """The folders to train, choose and report on."""
    if data == "ssdd":
        return {"train": ssdd / "train", "test": ssdd / "test"}
    folders = {stage: out / "data" / data / stage for stage in ("train", "val", "test")}
    if data == "drawn":
        for seed, (folder, count) in enumerate(zip(folders.values(), _DRAWN_SCENES, strict=True)):
            write_scenes(folder, count, _DRAWN_SIZE, seed)
        return folders
    if data == "chips":
        for stage, whole in prepare("held_out", ssdd, out).items():
            _write_chips(whole, folders[stage])
        return folders
    source = open_folder(ssdd / "train")
    for index, name in enumerate(source.images):
        for kind, path in ((IMAGES, source.images[name]), (LABELS, source.labels[name])):
            (folder := folders["train" if index % 5 else "val"] / kind).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(path, folder / path.name)
    return {**folders, "test": ssdd / "test"}


def train(changes: Changes, folders: dict[str, Path], seed: int, curve: bool) -> dict[str, Any]:
    import torch

    from gmiou_mmrotate import GMIoURunner
    from gmiou_mmrotate.engine import config

    changes, start = dict(changes), time.time()
    cfg = config.load_config(changes.pop("config", SSDD_CONFIG))
    for stage, folder in folders.items():
        config.set_data(cfg, stage, folder)
    config.set_classes(cfg, None)
    if size := changes.pop("size", None):
        config.set_input_size(cfg, size)
    if augment := changes.pop("augment", None):
        cfg.train_dataloader.dataset.pipeline.insert(-1, augment)
    # Area AP, since the 11-point rule cannot pass 0.91 while one object is missed.
    cfg.val_evaluator = cfg.test_evaluator = dict(type="DOTASceneMetric", ap_rule="area")
    cfg.update(log_level="ERROR", randomness=dict(seed=seed), experiment_name=str(start))
    cfg.default_hooks.checkpoint = None
    cfg.train_cfg.val_interval = 1 if curve else 10**6
    if "val" not in folders:
        config.drop_stages(cfg, "val")
    cfg.merge_from_dict(changes)
    with tempfile.TemporaryDirectory() as cfg.work_dir:
        runner = GMIoURunner.from_cfg(cfg)
        runner.train()
        # Not `runner.test()`, which would start the weight average anew.
        scores = runner.test_loop.run()
    result: dict[str, Any] = {"test": {key: scores[f"dota/{key}"] for key in KEYS}}
    if "val" in folders:
        history = {key: runner.message_hub.get_scalar(f"val/dota/{key}").data[0] for key in KEYS}
        result["val"] = {key: float(values[-1]) for key, values in history.items()}
        result["curve"] = history["AP50:95"].tolist()
    result["seconds"] = round(time.time() - start)
    del runner
    gc.collect()
    torch.cuda.empty_cache()
    return result


def table(runs: list[dict], names: list[str]) -> str:
    def cell(group: list[dict], split: str, key: str) -> str:
        values = [100 * run[split][key] for run in group]
        spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.1f}{spread}"

    columns = [("test", key) for key in KEYS]
    columns = [("val", KEYS[-1]), *columns] if "val" in runs[0] else columns
    titles = [f"{'Held-out' if split == 'val' else 'Test'} {key}" for split, key in columns]
    lines = []
    for name in names:
        if group := [run for run in runs if run["variant"] == name]:
            lines.append([name, str(len(group)), *(cell(group, *column) for column in columns)])
    return markdown_table(["Variant", "Seeds", *titles], lines)


def plot_convergence(runs: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((5, 3.2), layout="tight")).subplots()
    for name in CURVES:
        if curves := [run["curve"] for run in runs if run["variant"] == name]:
            values = 100 * np.array(curves)
            epochs = np.arange(1, values.shape[1] + 1)
            axes.plot(epochs, values.mean(0), marker="o", label=name)
            axes.fill_between(epochs, values.min(0), values.max(0), alpha=0.2)
    axes.set(xlabel="Epoch", ylabel="Held-out AP50:95")
    axes.legend()
    save_plot(figure, path)


def main() -> None:
    from mmengine.config import DictAction

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--ssdd", type=Path, default=Path("data/ssdd"))
    parser.add_argument("--out", type=Path, default=Path("work_dirs/studies"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variants", nargs="+", help="run these alone")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    (log := args.out / "runs.jsonl").touch()
    runs = [json.loads(line) for line in log.read_text().splitlines()]
    done = {(run["study"], run["variant"], run["seed"]) for run in runs}
    wanted = [
        (study, name, seed)
        for seed in range(args.seeds)
        for study in args.studies
        for name in STUDIES[study].variants
        if (study, name, seed) not in done and name in (args.variants or [name])
    ]
    sets = {STUDIES[study].data for study, _, _ in wanted}
    folders = {data: prepare(data, args.ssdd, args.out) for data in sets}
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        pending, failed = {}, []
        for study, name, seed in wanted:
            data, shared, options = STUDIES[study]
            changes = {**shared, **options[name], **args.cfg_options}
            curve = study.startswith("losses") and name in CURVES
            future = pool.submit(train, changes, folders[data], seed, curve)
            pending[future] = dict(study=study, variant=name, seed=seed)
        for future in as_completed(pending):
            if error := future.exception():
                traceback.print_exception(error)
                failed.append(pending[future])
                continue
            runs.append({**pending[future], **future.result()})
            with log.open("a") as file:
                print(json.dumps(runs[-1]), file=file)
    for study in args.studies:
        if own := [run for run in runs if run["study"] == study]:
            print(f"\n{study}\n\n{table(own, list(STUDIES[study].variants))}")
            if study.startswith("losses"):
                plot_convergence(own, args.out / f"{study}.png")
    if failed:
        sys.exit(f"failed: {failed}")


if __name__ == "__main__":
    main()
