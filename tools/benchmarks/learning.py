"""Plots score against training time, for gmiou_retinanet_small and for Ultralytics.

    python -m tools.benchmarks.learning data/ssdd --yolo OTHER_ENV/bin/yolo

Each point is a whole run on the CPU with its schedule fitted to that time, scored by `gmiou eval`
on whole images. Finished runs are kept in the results file and are not run again. The table and the
plot show all that it holds for this data on this kind of machine.
"""

import argparse
import tempfile
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from gmiou_mmrotate.parallel import usable_cores
from tools.benchmarks.learners import OURS, SCORES, Job, on_resnet, ours, peer
from tools.experiments.data import prepare
from tools.experiments.report import Results, markdown_table, processor, save_plot

_PEERS = {
    "scratch": ("yolo26n-obb from scratch", None),
    "resnet": ("Ultralytics on ResNet-18", on_resnet(4)),
}
# As in our config: the stem's convolution and batch norm, and the first stage.
_FROZEN = "freeze=['0.m.0','0.m.1','0.m.4']"


def _learners(args: argparse.Namespace) -> dict[str, Callable[[Job], dict[str, float]]]:
    learners: dict[str, Callable] = {OURS: ours} if "ours" in args.models else {}
    for name, model in (_PEERS[key] for key in args.models if key in _PEERS):
        settings = [f"imgsz={args.yolo_size}"]
        learners[f"{name}, {args.yolo_size} px"] = partial(peer, args.yolo, model, settings)
    for text in args.tuned:
        learn = partial(peer, args.yolo, on_resnet(3), [_FROZEN, *text.split()])
        learners[f"Ultralytics, tuned: {text}"] = learn
    return learners


def plot(runs: Sequence[dict], path: Path) -> None:
    figure = Figure((8, 3.8), layout="constrained")
    kinds = {run["model"]: run["model"].partition(":")[0] for run in runs}
    for axes, key in zip(figure.subplots(1, 2), SCORES, strict=True):
        for name, kind in kinds.items():
            points = sorted((r["seconds"] / 60, 100 * r[key]) for r in runs if r["model"] == name)
            # The settings are long, and are shown only to tell curves apart.
            label = kind if [*kinds.values()].count(kind) == 1 else textwrap.fill(name, 48)
            axes.plot(*zip(*points, strict=True), marker="o", label=label)
        axes.set(xlabel="Minutes of the training command", ylabel=key, xscale="log")
        minutes = sorted({run["minutes"] for run in runs})
        axes.set_xticks(minutes, [f"{value:g}" for value in minutes])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    save_plot(figure, path)


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, models = parser.add_argument, ["ours", *_PEERS]
    add("data", type=Path, help="with train/, and test/ or val/")
    add("--yolo", type=Path, help="Ultralytics' command")
    add("--yolo-size", type=int, default=512, help="its imgsz, for the untuned models")
    add("--models", nargs="*", choices=models, help="default: all, or ours with no --yolo")
    tuned = "for each, also train it on our cut of ResNet-18, as in 'imgsz=352 batch=8'"
    add("--tuned", nargs="+", default=[], metavar="SETTINGS", help=tuned)
    add("--held-out", action="store_true", help="score on held-out training images, to tune")
    add("--minutes", type=float, nargs="+", default=[0.5, 1, 3, 10])
    add("--results", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    add("--plot", type=Path, default=Path("work_dirs/learning.png"))
    args = parser.parse_args(argv)
    if args.models is None:
        args.models = models if args.yolo else ["ours"]
    if not args.yolo and (args.tuned or _PEERS.keys() & args.models):
        parser.error("Ultralytics' models need --yolo")
    return args


def main(argv: Sequence[str] | None = None) -> None:
    args = _arguments(argv)
    results, data, learners = Results(args.results), args.data.resolve(), _learners(args)
    # Scores after a time can be compared only on one kind of machine.
    shared = dict(data=data.name, search=args.held_out, processor=processor(), cores=usable_cores())
    with tempfile.TemporaryDirectory() as copies:
        splits = prepare(data, Path(copies))
        folders = (splits.fit, splits.held_out) if args.held_out else (splits.train, splits.test)
        for minutes in args.minutes:
            for name, learn in learners.items():
                with tempfile.TemporaryDirectory() as folder:
                    run = partial(learn, Job(*folders, minutes, Path(folder)))
                    results.get(shared | dict(model=name, minutes=minutes), run)
    runs = sorted(
        results.matching(shared), key=lambda r: (r["model"] != OURS, r["model"], r["minutes"])
    )
    rows = [
        [run["model"], f"{run['seconds']:.0f}", *(f"{100 * run[key]:.1f}" for key in SCORES)]
        for run in runs
    ]
    print(markdown_table(["Model", "Seconds", *SCORES], rows))
    plot(runs, args.plot)


if __name__ == "__main__":
    main()
