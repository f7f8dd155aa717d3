"""Compares each measure with exact IoU: prints the errors' table and draws the sweeps.

python -m tools.experiments.measures [--plot docs/images/measures.png]
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from gmiou_mmrotate.functional import gmiou, gwd, kfiou, kld, piou, probiou, skew_iou
from tools.experiments.report import markdown_table, save_plot

Pairs = tuple[Tensor, Tensor]
COUNT = 50_000


def _rooted(variant: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda pred, target: 1 - (1 - gmiou(pred, target, variant=variant)).relu().sqrt()


def _wide_probiou(pred: Tensor, target: Tensor) -> Tensor:
    """On the Gaussians that the other measures use, in place of its own w²/12."""
    widening = _boxes(1, 1, 3**0.5, 3**0.5, 1)
    return probiou(pred * widening, target * widening)


# Each is 1 at a perfect match. GWD and KLD are one less their loss at fun="log1p", tau=1.
MEASURES = {
    "3 KFIoU": lambda pred, target: 3 * kfiou(pred, target),
    "GMIoU": gmiou,
    "1 − √(1 − mixture)": _rooted("mixture"),
    "1 − √(1 − centred)": _rooted("centred"),
    "GWD": lambda pred, target: 1 / (1 + gwd(pred, target).log1p()),
    "KLD": lambda pred, target: 1 / (1 + kld(pred, target).relu().sqrt().log1p()),
    "ProbIoU": probiou,
    "ProbIoU with variances w²/4": _wide_probiou,
    "PIoU": piou,
}


def _boxes(*columns: Tensor | float) -> Tensor:
    tensors = (torch.as_tensor(column, dtype=torch.float64) for column in columns)
    return torch.stack(torch.broadcast_tensors(*tensors), dim=-1)


def _of_aspect(aspect: Tensor | float, angle: Tensor | float = 0, x: Tensor | float = 0) -> Tensor:
    return _boxes(x, 0, aspect**0.5, aspect**-0.5, angle)


def sweeps() -> dict[str, tuple[Tensor, Pairs]]:
    """One thing varied at a time, on boxes of area 1."""
    steps = torch.linspace(0, 1, 181, dtype=torch.float64)
    aspect, plain = 1 + 9 * steps, _of_aspect(4)
    return {
        "Angle (degrees), at 4:1": (90 * steps, (_of_aspect(4, steps * math.pi / 2), plain)),
        "Aspect ratio, at 30°": (aspect, (_of_aspect(aspect, math.pi / 6), _of_aspect(aspect))),
        "Offset (long sides), at 4:1": (1.25 * steps, (_of_aspect(4, x=2.5 * steps), plain)),
    }


def samples() -> dict[str, Pairs]:
    """Everything varied at once, in three ways that owe nothing to one another."""
    generator = torch.Generator().manual_seed(0)

    def uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(COUNT, generator=generator, dtype=torch.float64)

    def blind(most_aspect: float) -> Tensor:
        return _of_aspect(most_aspect ** uniform(0, 1), uniform(-math.pi, math.pi))

    # Like a detector's output: errors of every size, in each side's own terms.
    target = _of_aspect(20 ** uniform(0, 1))
    w, h, reach = target[:, 2], target[:, 3], uniform(0, 0.5)
    dx, dy, dw, dh, turn = (reach * uniform(-1, 1) for _ in range(5))
    near = _boxes(w * dx, h * dy, w * dw.exp(), h * dh.exp(), turn), target

    # Like the start of training: upright anchors of about the object's size.
    shape, size = 2 ** uniform(-1.5, 1.5).round(), 2 ** uniform(-0.5, 0.5)
    x, y = uniform(-0.25, 0.25), uniform(-0.25, 0.25)
    anchors = _boxes(x, y, size * shape.sqrt(), size / shape.sqrt(), 0), blind(10)

    # Unrelated boxes in one neighbourhood.
    stray = blind(10) * _boxes(1, 1, *[2 ** uniform(-1, 1)] * 2, 1)
    unrelated = stray + _boxes(uniform(-1, 1), uniform(-1, 1), 0, 0, 0), blind(10)
    return {"Near misses": near, "Anchors": anchors, "Unrelated": unrelated}


def error_table(columns: dict[str, Pairs]) -> str:
    """The mean and the variance of (measure − exact IoU)."""
    exact = {name: skew_iou(*pairs) for name, pairs in columns.items()}
    rows = []
    for name, measure in MEASURES.items():
        errors = (measure(*pairs) - exact[column] for column, pairs in columns.items())
        rows.append([name, *(f"{error.mean():+.3f}, {error.var():.5f}" for error in errors)])
    return markdown_table(["Mean, variance", *columns], rows)


def draw(path: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for panel, (label, (x, pairs)) in zip(panels, sweeps().items(), strict=True):
        panel.plot(x, skew_iou(*pairs), color="black", linewidth=3, label="Exact IoU")
        for name, measure in MEASURES.items():
            panel.plot(x, measure(*pairs), linewidth=1.3, label=name)
        panel.set_xlabel(label)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    save_plot(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, default=Path("work_dirs/measures.png"))
    args = parser.parse_args()
    print(error_table({name: pairs for name, (_, pairs) in sweeps().items()}), end="\n\n")
    print(error_table(samples()))
    draw(args.plot)


if __name__ == "__main__":
    main()
