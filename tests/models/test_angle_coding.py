import math
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torchvision.ops import sigmoid_focal_loss

from gmiou_mmrotate import CSLAngleCoder, CSLLoss, DCLCoder, DCLLoss
from tests.functional.oracles import boxes

DCL = [DCLCoder(code) for code in ("gray", "binary", "hybrid")]
CODERS = [*DCL, DCLCoder(bits=5), *(CSLAngleCoder(window=w) for w in ("gaussian", "triangle"))]
BRANCHES = [
    *((coder, DCLLoss(adarsw=True, square_focus=2)) for coder in DCL),
    (CSLAngleCoder(), CSLLoss()),
]


def bin_centres(bins):
    return torch.arange(bins) * math.pi / bins - math.pi / 2


def angle_between(a, b):
    return ((a - b + math.pi / 2) % math.pi - math.pi / 2).abs()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("binary", "000 001 010 011 100 101 110 111"),
        ("gray", "000 001 011 010 110 111 101 100"),
        ("hybrid", "000 001 011 010 100 101 111 110"),
    ],
)
def test_the_codes_by_hand(code, words):
    expected = [[int(bit) for bit in word] for word in words.split()]
    assert DCLCoder(code, bits=3).encode(bin_centres(8)).tolist() == expected


def test_gray_neighbours_differ_in_one_bit_around_the_whole_circle():
    code = DCLCoder("gray").encode(bin_centres(256))
    assert ((code != code.roll(1, 0)).sum(1) == 1).all()


def test_a_squares_two_hybrid_labels_differ_in_the_top_bit_alone():
    code = DCLCoder("hybrid").encode(bin_centres(256))
    assert (code != code.roll(128, 0)).tolist() == [[True] + [False] * 7] * 256


@pytest.mark.parametrize("coder", CODERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_round_trip_is_within_half_a_bin(coder, dtype, device):
    angles = torch.linspace(-7, 7, 6000, device=device).view(2, -1)
    code = coder.encode(angles)
    assert code.shape == (2, 3000, coder.encode_size)
    decoded = coder.decode((code - 0.5).to(dtype))
    bins = 2**coder.encode_size if isinstance(coder, DCLCoder) else coder.encode_size
    assert angle_between(decoded, angles).max() < math.pi / bins / 2 + 1e-5
    assert ((-math.pi / 2 <= decoded) & (decoded < math.pi / 2)).all()


@pytest.mark.parametrize(
    ("window", "half"),
    [
        ("gaussian", [math.exp(-(k**2) / 8) for k in range(5)]),
        ("triangle", [1, 0.5, 0, 0, 0]),
        ("rect", [1, 1, 1, 0, 0]),
        ("pulse", [1, 0, 0, 0, 0]),
    ],
)
def test_csl_windows_peak_at_one_and_wrap_round(window, half):
    label = CSLAngleCoder(9, window, radius=2).encode(torch.tensor(-math.pi / 2))
    assert label.tolist() == pytest.approx(half + half[:0:-1], abs=1e-6)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_dcl_loss_is_the_focal_loss_summed_over_bits(gamma):
    logits = 3 * torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
    code = DCLCoder().encode(bin_centres(256))
    expected = sigmoid_focal_loss(logits, code, alpha=-1, gamma=gamma).sum() / 256
    assert_close(DCLLoss(gamma)(logits, code), 0.5 * expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (dict(adarsw=True), [math.sin(0.6), math.sin(0.6), math.sin(0.3)]),
        (dict(square_focus=2), [1, 1, 1 / 16]),
        (dict(adarsw=True, square_focus=1), [math.sin(0.6), math.sin(0.6), math.sin(0.3) / 4]),
    ],
)
def test_row_weights_by_hand(options, expected):
    targets = boxes([0, 0, 10, 10, 0.1], [0, 0, 15, 10, 0.1], [0, 0, 60, 10, 0.1])
    given = dict(pred_angles=torch.full((3,), 0.4), target_boxes=targets)
    weighted, plain = (
        loss(torch.zeros(3, 8), torch.ones(3, 8), reduction_override="none", **given)
        for loss in (DCLLoss(**options), DCLLoss())
    )
    assert (weighted / plain).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("bins", [45, 90, 180])
def test_csl_loss_starts_on_dcl_losss_scale(bins):
    dcl, csl = (
        loss(torch.zeros(7, coder.encode_size), coder.encode(bin_centres(7)))
        for coder, loss in ((DCLCoder(), DCLLoss()), (CSLAngleCoder(bins), CSLLoss()))
    )
    assert 0.75 < csl / dcl < 1


def branch_loss(coder, loss, logits, targets, weight):
    given = dict(pred_angles=coder.decode(logits), target_boxes=targets)
    return loss(logits, coder.encode(targets[:, 4]), weight, weight.sum(), **given)


def branch_inputs(coder, count=6):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(count, coder.encode_size, generator=generator, dtype=torch.float64)
    targets = boxes([0, 0, 20, 10, 0]).repeat(count, 1)
    targets[:, 4] = torch.linspace(-1.5, 1.5, count)
    return logits.requires_grad_(), targets, torch.ones(count)


@pytest.mark.parametrize(("coder", "loss"), BRANCHES)
class TestBranch:
    def test_gradcheck(self, coder, loss):
        assert torch.autograd.gradcheck(partial(branch_loss, coder, loss), branch_inputs(coder, 2))

    def test_learns_the_angles(self, coder, loss):
        logits, targets, weight = branch_inputs(coder)
        optimiser = torch.optim.Adam([logits], lr=0.2)
        for _ in range(150):
            optimiser.zero_grad()
            branch_loss(coder, loss, logits, targets, weight).backward()
            optimiser.step()
        assert angle_between(coder.decode(logits), targets[:, 4]).max() < math.radians(3)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
    def test_masked_rows_and_extreme_logits_stay_finite(self, coder, loss, dtype, device):
        logits, targets, weight = (t.detach().to(device) for t in branch_inputs(coder))
        logits = (1e4 * logits).to(dtype)
        logits[0] = targets[0] = math.nan
        weight[0] = targets[1] = 0
        value = branch_loss(coder, loss, logits.requires_grad_(), targets, weight)
        value.backward()
        assert_close(value, branch_loss(coder, loss, logits[1:], targets[1:], weight[1:]))
        assert value.isfinite() and logits.grad.isfinite().all() and not logits.grad[0].any()

    def test_empty_input(self, coder, loss):
        value = branch_loss(coder, loss, *branch_inputs(coder, 0))
        assert value.item() == 0 and value.requires_grad

    def test_compiles_as_one_graph_and_reads_no_value(self, coder, loss):
        torch._dynamo.reset()
        inputs = branch_inputs(coder)
        compiled = torch.compile(branch_loss, fullgraph=True, backend="aot_eager")
        assert_close(compiled(coder, loss, *inputs), branch_loss(coder, loss, *inputs))
        with FakeTensorMode() as mode:
            branch_loss(coder, loss, *map(mode.from_tensor, inputs)).backward()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: DCLCoder("grey"), "code"),
        (lambda: DCLCoder(bits=256), "bits"),
        (lambda: CSLAngleCoder(window="hann"), "window"),
        (lambda: CSLAngleCoder(radius=0), "radius"),
        (lambda: DCLLoss(gamma=-1), "gamma"),
        (lambda: DCLLoss(adarsw=True)(torch.ones(1, 8), torch.ones(1, 8)), "target_boxes"),
    ],
)
def test_a_bad_option_is_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()


@pytest.mark.parametrize("coder", [DCLCoder(angle_version="le90"), CSLAngleCoder()])
def test_the_coders_are_called_as_mmrotates_are(coder):
    column = bin_centres(2)[:, None]
    code = coder.encode(column)
    assert code.shape == (2, coder.encode_size)
    assert_close(coder.decode(code - 0.5, keepdim=True), column.float())
    assert coder.decode(code[:0]).shape == (0,)
