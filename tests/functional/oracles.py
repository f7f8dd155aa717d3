"""Independent statements of the measures: the papers' matrix equations, and Shapely."""

import math

import shapely
import torch
from shapely import affinity


def boxes(*rows, dtype=torch.float64):
    return torch.tensor(rows, dtype=dtype)


def random_pairs(count, seed=0, jitter=0.3):
    """Targets of any direction and of aspect ratios up to 12, and predictions around them."""
    generator = torch.Generator().manual_seed(seed)
    unit = torch.rand(count, 5, generator=generator, dtype=torch.float64)
    noise = jitter * torch.randn(count, 5, generator=generator, dtype=torch.float64)
    target = torch.cat((100 * unit[:, :2], 5 * 12 ** unit[:, 2:4], 7 * unit[:, 4:] - 3.5), dim=1)
    centre = target[:, :2] + noise[:, :2] * target[:, 2:4].amin(1, keepdim=True)
    sides = target[:, 2:4] * noise[:, 2:4].exp()
    return torch.cat((centre, sides, target[:, 4:] + noise[:, 4:]), dim=1), target


def swap_sides(box):
    x, y, w, h, angle = box.unbind(-1)
    return torch.stack((x, y, h, w, angle + math.pi / 2), dim=-1)


def covariance(box):
    cos, sin = box[:, 4].cos(), box[:, 4].sin()
    rotation = torch.stack((cos, -sin, sin, cos), dim=-1).view(-1, 2, 2)
    return rotation @ torch.diag_embed(box[:, 2:4] ** 2 / 4) @ rotation.mT


def gaussian_area(sigma):
    return 4 * sigma.det().sqrt()


def kalman_area(pred, target):
    p, t = covariance(pred), covariance(target)
    return gaussian_area(p - p @ (p + t).inverse() @ p)


def shift(pred, target):
    return (pred - target)[:, :2, None]


def quadratic_form(d, sigma):
    return (d.mT @ sigma.inverse() @ d).flatten()


def polygon(box):
    x, y, w, h, angle = box.tolist()
    upright = shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    return affinity.rotate(upright, angle, origin=(x, y), use_radians=True)


def shapely_iou(pred, target):
    a, b = [polygon(box) for box in pred], [polygon(box) for box in target]
    # Snapping to a fine grid keeps Shapely itself right where edges all but coincide.
    common = shapely.area(shapely.intersection(a, b, grid_size=1e-10))
    return torch.from_numpy(common / (shapely.area(a) + shapely.area(b) - common))
