"""The picture of a run's loss and scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gmiou_mmrotate.files import atomic_path


def plot_history(history: Sequence[Mapping[str, Any]], unit: str, path: Path) -> None:
    """`unit` is the key of the rows that goes along the x axis."""
    names = dict.fromkeys(name for row in history for name in row.get("scores", ()))
    figure = Figure(figsize=(9 if names else 4.5, 3.4))
    figure.subplots_adjust(left=0.08 if names else 0.16, right=0.97, bottom=0.15, top=0.9)
    panels = figure.subplots(1, 1 + bool(names), sharex=True, squeeze=False)[0]
    losses = [(row[unit], row["loss"]) for row in history if "loss" in row]
    panels[0].plot(*zip(*losses, strict=True), marker=".")
    for name in names:
        points = [(r[unit], r["scores"][name]) for r in history if name in r.get("scores", ())]
        panels[1].plot(*zip(*points, strict=True), marker="o", label=name, clip_on=False)
    if names:
        panels[1].set_ylim(0, max(1, panels[1].dataLim.ymax))
        panels[1].legend()
    for axes, title in zip(panels, ("Training loss", "Validation"), strict=False):
        axes.set(title=title, xlabel=unit)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    with atomic_path(path) as aside:
        figure.savefig(aside, format="png", dpi=110)
