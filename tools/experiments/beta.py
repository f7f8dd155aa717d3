"""Fits boxes to targets under GMIoU at three values of beta, and reports where they settle.

python -m tools.experiments.beta [--plot docs/images/beta.png]
"""

import argparse
import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from gmiou_mmrotate import GMIoULoss
from gmiou_mmrotate.functional import gmiou, skew_iou
from tools.experiments.report import markdown_table, save_plot

BETAS = {"1/3": 1 / 3, "1/2": 1 / 2, "2/3": 2 / 3}
COUNT = 2_000
STEPS = 300


def problems() -> tuple[Tensor, Tensor]:
    """Square anchors, and targets near them with aspect ratios from 2 to 10."""
    unit = torch.rand(5, COUNT, generator=torch.Generator().manual_seed(0))
    x, y, size, aspect = unit[0] - 0.5, unit[1] - 0.5, 2 ** (unit[2] - 0.5), 2 * 5 ** unit[3]
    sides = size * aspect.sqrt(), size / aspect.sqrt()
    target = torch.stack((x / 2, y / 2, *sides, math.pi * (unit[4] - 0.5)), dim=1)
    return torch.tensor([0.0, 0, 1, 1, 0]).expand(COUNT, 5), target


def fit(beta: float, anchors: Tensor, target: Tensor) -> tuple[Tensor, list[float]]:
    """The boxes that Adam ends on, and their mean exact IoU at every step."""
    loss = GMIoULoss(beta=beta, reduction="sum")
    offsets = torch.zeros_like(anchors, requires_grad=True)
    optimiser = torch.optim.Adam([offsets], lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    history = []
    for _ in range(STEPS):
        shift, growth, turn = offsets.split([2, 2, 1], dim=1)
        pred = anchors + torch.cat((shift, growth.expm1(), turn), dim=1)
        history.append(skew_iou(pred.detach(), target).mean().item())
        optimiser.zero_grad()
        loss(pred, target).backward()
        optimiser.step()
        schedule.step()
    return pred.detach(), history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, default=Path("work_dirs/beta.png"))
    args = parser.parse_args()

    figure = Figure(figsize=(8, 3), layout="constrained")
    by_scale, by_step = figure.subplots(1, 2)
    anchors, target = problems()
    scales = torch.linspace(0.5, 1.8, 131)
    scaled = target[0].repeat(len(scales), 1)
    scaled[:, 2:4] *= scales[:, None]
    rows = []
    for name, beta in BETAS.items():
        pred, history = fit(beta, anchors, target)
        area = (pred[:, 2:4].prod(1) / target[:, 2:4].prod(1)).mean()
        figures = area, gmiou(pred, target, beta).mean(), history[-1]
        rows.append([name, *(f"{value:.3f}" for value in figures)])
        by_scale.plot(scales, gmiou(scaled, target[0], beta), label=f"β = {name}")
        by_step.plot(history)
    print(markdown_table(["β", "Area over the target's", "GMIoU", "Exact IoU"], rows))

    by_scale.axvline(1, color="grey", linewidth=0.8)
    by_scale.set(xlabel="Sides over the target's", ylabel="GMIoU")
    by_scale.legend()
    by_step.set(xlabel="Step", ylabel="Mean exact IoU")
    save_plot(figure, args.plot)


if __name__ == "__main__":
    main()
