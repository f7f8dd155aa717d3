"""Pictures of a score. Needs matplotlib, from the `plots` extra."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gmiou_mmrotate.dota.scoring.results import Scores
from gmiou_mmrotate.files import atomic_path


def _literal(name: str) -> str:
    """Between two dollar signs, matplotlib would read a formula."""
    return name.replace("$", r"\$")


def _save(figure: Figure, path: Path) -> None:
    with atomic_path(path) as aside:
        figure.savefig(aside, format="png", dpi=120, bbox_inches="tight")


def plot_curves(scores: Scores, path: Path) -> None:
    figure = Figure(figsize=(6, 5))
    axes = figure.subplots()
    scored = {name: result for name, result in scores.per_class.items() if result.objects}
    lines = []
    for index, result in enumerate(scored.values()):
        curve = result.curve
        recall = np.append(0, curve.recall)
        precision = np.append(curve.precision[:1] if len(curve.scores) else 0, curve.precision)
        style = ("-", "--", ":", "-.")[index // 10 % 4]  # There are ten colours.
        lines += axes.plot(recall, precision, style, drawstyle="steps-pre")
    names = [f"{_literal(name)} {100 * result.aps[0]:.1f}" for name, result in scored.items()]
    axes.legend(lines, names, title="AP50", loc="upper left", bbox_to_anchor=(1.02, 1))
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.01), title="IoU > 0.5")
    axes.grid(alpha=0.3)
    _save(figure, path)


def plot_confusion(
    matrix: np.ndarray, classes: Sequence[str], min_score: float, path: Path
) -> None:
    """Cells show counts, and are shaded by their share of the row."""
    figure = Figure(figsize=(min(2.5 + 0.45 * len(matrix), 40),) * 2)
    axes = figure.subplots()
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.5 else "black"
        count = str(matrix[row, column])
        axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=8)
    names, ticks = [_literal(name) for name in classes], range(len(matrix))
    axes.set_xticks(ticks, [*names, "(missed)"], rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, [*names, "(no object)"])
    axes.set(xlabel="detected", ylabel="labelled", title=f"IoU > 0.5, score ≥ {min_score:g}")
    _save(figure, path)
