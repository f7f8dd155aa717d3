import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torchvision import ops as vision

from gmiou_mmrotate.functional import gmiou, gwd, kfiou, kld, piou, probiou, skew_iou
from tests.functional import oracles
from tests.functional.oracles import boxes, covariance, gaussian_area, random_pairs, shapely_iou

PI = math.pi
mixture, centred = partial(gmiou, variant="mixture"), partial(gmiou, variant="centred")
MEASURES = [gmiou, mixture, centred, kfiou, skew_iou, piou, probiou, gwd, kld]


@pytest.mark.parametrize(
    ("pred", "target", "expected"),
    [
        ([0, 0, 40, 10, 0.5], [0, 0, 40, 10, 0.5], [0.333333, 1, 1, 1, 1]),
        (
            [0, 0, 40, 10, 0],
            [0, 0, 40, 10, PI / 6],
            [0.223068, 0.729537, 0.532225, 0.729537, 0.333333],
        ),
        ([0, 0, 40, 10, 0], [0, 0, 20, 10, 0], [0.267136, 0.843274, 0.8, 0.843274, 0.5]),
        ([0, 0, 40, 10, 0], [8, 2, 40, 10, 0], [0.333333, 1, 0.962250, 0.852144, 0.470588]),
        ([0, 0, 40, 10, 0], [100, 0, 40, 10, 0], [0.333333, 1, 0.371391, 0.000004, 0]),
        ([0, 0, 50, 50, 0], [0, 0, 50, 50, PI / 4], [0.333333, 1, 1, 1, 0.707107]),
        (
            [0, 0, 1000, 0.1, 0.7],
            [0, 0, 40, 10, 0.5],
            [0.006377, 0.025348, 0.001004, 0.025348, 0.008230],
        ),
    ],
)
def test_reference_values(pred, target, expected, device):
    pair = boxes(pred, target, dtype=torch.float32).to(device)
    values = [measure(*pair).item() for measure in (kfiou, gmiou, mixture, centred, skew_iou)]
    assert values == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("beta", [0.5, 1 / 3, 0.9])
def test_gmiou_equals_the_matrix_equations(beta):
    pred, target = random_pairs(300)
    p, t, d = covariance(pred), covariance(target), oracles.shift(pred, target)
    product = oracles.kalman_area(pred, target)
    printed = product / (beta * gaussian_area(p) + (1 - beta) * gaussian_area(t))
    assert_close(gmiou(pred, target, beta, normalize=False), printed)
    assert_close(gmiou(pred, target, beta), 2 * printed)
    decay = oracles.quadratic_form(d, p + t)
    assert_close(centred(pred, target, beta), 2 * printed * (-decay).exp())
    mixed = beta * p + (1 - beta) * t + beta * (1 - beta) * d @ d.mT
    assert_close(mixture(pred, target, beta), 2 * product / gaussian_area(mixed))


def test_kfiou_equals_the_matrix_equations_and_ranks_as_gmiou_does():
    pred, target = random_pairs(300)
    product = oracles.kalman_area(pred, target)
    expected = product / (pred[:, 2:4].prod(1) + target[:, 2:4].prod(1) - product)
    assert_close(kfiou(pred, target), expected)
    assert_close(gmiou(pred, target, normalize=False), 2 * expected / (1 + expected))


def test_the_distances_equal_the_matrix_equations():
    pred, target = random_pairs(300)
    p, t, d = covariance(pred), covariance(target), oracles.shift(pred, target)

    normals = [
        torch.distributions.MultivariateNormal(box[:, :2], covariance(box))
        for box in (target, pred)
    ]
    assert_close(kld(pred, target), torch.distributions.kl_divergence(*normals))

    coupling = torch.linalg.eigvals(p @ t).real.sqrt().sum(1)
    squared = d.square().sum((1, 2)) + (p + t).diagonal(0, 1, 2).sum(1) - 2 * coupling
    assert_close(gwd(pred, target, normalize=False), squared.sqrt())

    p, t = p / 3, t / 3
    mean = (p + t) / 2
    shapes = (mean.det() / (p.det() * t.det()).sqrt()).log() / 2
    distance = oracles.quadratic_form(d, mean) / 8 + shapes
    assert_close(probiou(pred, target), 1 - (1 - (-distance).exp()).sqrt())


@pytest.mark.parametrize("beta", [1 / 3, 2 / 3])
def test_beta_away_from_a_half_prefers_a_wrong_size(beta):
    target = boxes([0, 0, 40, 10, 0.3])
    scale = 1.1 if beta < 0.5 else 1 / 1.1
    assert gmiou(target * boxes([1, 1, scale, scale, 1]), target, beta) > 1.01
    assert gmiou(target, target, beta).item() == pytest.approx(1)


def awkward_pairs():
    """Jittered, identical, side-swapped, collinear and far-flung pairs."""
    pred, target = random_pairs(200)
    longer, slid = target.clone(), target.clone()
    longer[:, 2] *= 1.3
    slid[:, :2] += 3 * torch.stack((target[:, 4].cos(), target[:, 4].sin()), dim=1)
    preds = pred, target, oracles.swap_sides(target), longer, slid, random_pairs(200, jitter=1.5)[0]
    return torch.cat(preds), target.repeat(len(preds), 1)


def test_skew_iou_equals_shapelys(device):
    pred, target = (box.float() for box in awkward_pairs())
    found = skew_iou(pred.to(device), target.to(device)).cpu()
    assert_close(found, shapely_iou(pred, target).float(), atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    ("pred", "target", "expected"),
    [
        ([100, 100, 40, 20, 1.1], [100, 100, 41, 20, 1.1], 0.975610),
        ([100, 100, 40, 20, 0.6], [100, 100, 20, 40, 0.6 + PI / 2], 1),
        ([135.07, 406.72, 7.9e-7, 1971.1, 1.7708], [151.008, 436.217, 302.016, 313.735, 3.1184], 0),
        ([0, 0, 5, 10, PI / 6], [0, 0, 10, 5, PI / 3], 0.405827),
        ([4, 5, 8, 10, 0], [3, 4, 6, 8, 0], 48 / 80),
    ],
)
def test_skew_iou_where_other_tools_fail(pred, target, expected):
    pair = boxes(pred, target, dtype=torch.float32)
    assert skew_iou(pair, pair.flip(0)).tolist() == pytest.approx([expected] * 2, abs=1e-5)


@pytest.mark.parametrize("angle", [0, PI / 2, 0.7])
def test_skew_iou_has_the_right_gradient_when_edges_are_parallel(angle):
    target = boxes([0, 0, 40, 10, angle]).repeat(4, 1)
    pred = target + boxes([3, 2, 2, -3, 0], [1, 1, -20, -6, 0], [1, 1, 20, 9, 0], [2, 1, 0, 0, PI])
    assert torch.autograd.gradcheck(skew_iou, (pred.requires_grad_(), target.requires_grad_()))


def test_skew_iou_can_be_differentiated_twice():
    pair = [box.requires_grad_() for box in random_pairs(4)]
    assert torch.autograd.gradgradcheck(skew_iou, pair)


def test_the_worked_example_of_the_penalties():
    pair = boxes([3, 4, 6, 8, 0], [6, 6, 6, 8, 0])
    values = [skew_iou(*pair, penalty).item() for penalty in (None, "giou", "diou", "ciou")]
    assert values == pytest.approx([18 / 78, 0.097436, 0.158946, 0.158946], abs=1e-6)


def test_eiou_by_hand():
    # The boxes span x from 0 to 9 and y from 0 to 9; they share 3 x 5 of 48 + 36 - 15.
    expected = 15 / 69 - (9 + 4) / 162 - 0 / 81 - 4 / 81
    found = skew_iou(*boxes([3, 4, 6, 8, 0], [6, 6, 6, 6, 0]), "eiou")
    assert found.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("penalty", "reference"),
    [
        (None, lambda a, b: 1 - vision.box_iou(a, b).diagonal()),
        ("giou", vision.generalized_box_iou_loss),
        ("diou", vision.distance_box_iou_loss),
        ("ciou", vision.complete_box_iou_loss),
    ],
)
def test_upright_boxes_equal_torchvisions_in_value_and_gradient(penalty, reference):
    pred, target = (box[:, :4] for box in random_pairs(300, jitter=0.8))
    pred.requires_grad_()
    expected = 1 - reference(*(vision.box_convert(box, "cxcywh", "xyxy") for box in (pred, target)))
    found = skew_iou(*(torch.nn.functional.pad(box, (0, 1)) for box in (pred, target)), penalty)
    assert_close(found, expected, atol=1e-6, rtol=0)
    gradients = (torch.autograd.grad(value.sum(), pred)[0] for value in (found, expected))
    assert_close(*gradients, atol=1e-6, rtol=0)


def test_cious_aspect_term_has_the_printed_gradient():
    pred, target = boxes([3, 4, 5, 9, 0]).requires_grad_(), boxes([6, 6, 7, 4, 0])
    (skew_iou(pred, target, "diou") - skew_iou(pred, target, "ciou")).backward()
    gap = math.atan(7 / 4) - math.atan(5 / 9)
    v = 4 / PI**2 * gap**2
    slope = v / (1 - skew_iou(pred, target).item() + v) * 8 / PI**2 * gap / (5**2 + 9**2)
    assert pred.grad[0, 2:4].tolist() == pytest.approx([-9 * slope, 5 * slope])


def test_piou_approaches_exact_iou_with_more_pixels():
    pred, target = awkward_pairs()
    exact = shapely_iou(pred, target)
    coarse, fine = ((piou(pred, target, pixels) - exact).abs() for pixels in (8, 32))
    assert coarse.mean() < 0.003 and coarse.max() < 0.05
    assert fine.max() < 0.005


@pytest.mark.parametrize("measure", MEASURES)
def test_measures_broadcast(measure):
    pred, target = random_pairs(3, jitter=0.1)
    table = measure(pred[:, None], target)
    assert table.shape == (3, 3)
    assert_close(table.diagonal(), measure(pred, target))
    assert_close(table[1, 2], measure(pred[1], target[2]))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (partial(gmiou, beta=1), "beta"),
        (partial(gmiou, variant="centered"), "'centred'"),
        (partial(skew_iou, penalty="siou"), "penalty"),
        (partial(piou, pixels=0), "pixels"),
        (partial(kld, alpha=0), "alpha"),
        (lambda pred, target: kfiou(pred[:, :4], target[:, :4]), r"\(\.\.\., 5\)"),
    ],
)
def test_a_bad_argument_is_named(call, name):
    with pytest.raises(ValueError, match=name):
        call(*random_pairs(2))
