import copy

import pytest
import torch
from torch import nn

from gmiou_mmrotate import MuonAdamW
from gmiou_mmrotate.models.muon import orthogonalised


def _basis(rows, columns):
    return torch.linalg.qr(torch.randn(rows, columns))[0]


@pytest.mark.parametrize("shape", [(32, 32), (48, 300), (300, 48)])
@pytest.mark.parametrize("size", [1e-12, 1.0, 1e12])
def test_singular_values_come_near_one_and_their_vectors_stay(shape, size):
    torch.manual_seed(0)
    rank = min(shape)
    left, right = (_basis(side, rank) for side in shape)
    matrix = left * (size * torch.logspace(0, -1.8, rank)) @ right.T
    found = left.T @ orthogonalised([matrix])[0] @ right
    assert 0.65 < found.diagonal().min() <= found.diagonal().max() < 1.25
    torch.testing.assert_close(found, found.diagonal().diag(), atol=2e-3, rtol=0)


def test_a_gradient_of_low_rank_or_of_zeros_gains_no_new_direction(request):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    low, zero = orthogonalised([torch.randn(64, 2) @ torch.randn(2, 576), torch.zeros(64, 70)])
    values = torch.linalg.svdvals(low)
    assert values[1] > 0.65 and values[2] < 0.01 and not zero.any()


def test_weights_move_together_as_each_would_alone(device):
    torch.manual_seed(0)
    shapes = [(32, 8, 3, 3), (90, 32), (32, 32, 1, 1), (48, 48), (32,), (), (5, 32, 3, 3)]
    together = [nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]
    alone = copy.deepcopy(together)
    optimizers = [MuonAdamW(weights, lr=0.1) for weights in (together, *([each] for each in alone))]
    for step in range(3):
        for index, (one, other) in enumerate(zip(together, alone, strict=True)):
            one.grad = other.grad = 10**index * torch.randn_like(one) if step != index % 4 else None
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)


def _train(model, optimizer, steps, layout=torch.contiguous_format):
    model.to(memory_format=layout)
    images = torch.randn(4, 32, 6, 6, generator=torch.Generator().manual_seed(0))
    for _ in range(steps):
        optimizer.zero_grad()
        (model(images) - 1).square().mean().backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(each.contiguous() for each in model.parameters())


def test_biases_norms_and_thin_layers_follow_adamw():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(32, 32, 3, groups=32), nn.GroupNorm(1, 32), nn.Conv2d(32, 5, 3))
    found, expected = (
        _train(own, kind(own.parameters(), lr=0.01, weight_decay=0.1), 5)
        for kind, own in ((MuonAdamW, copy.deepcopy(model)), (torch.optim.AdamW, model))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon from 2.9")
def test_a_matrix_moves_as_under_torchs_muon():
    torch.manual_seed(0)
    ours, theirs = nn.Parameter(torch.zeros(40, 90)), nn.Parameter(torch.zeros(40, 90))
    optimizers = (
        MuonAdamW([ours], lr=0.1, weight_decay=0.5),
        torch.optim.Muon([theirs], 0.1, 0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        ours.grad = theirs.grad = torch.randn(40, 90)
        for optimizer in optimizers:
            optimizer.step()
    # Either leaves singular values anywhere from 0.7 to 1.2.
    assert torch.cosine_similarity(ours.flatten(), theirs.flatten(), 0) > 0.96
    assert 0.85 < ours.norm() / theirs.norm() < 1.15


def test_a_run_resumed_in_another_memory_layout_ends_the_same():
    torch.manual_seed(0)
    model = nn.Conv2d(32, 32, 3)
    resumed = copy.deepcopy(model)
    expected = _train(model, MuonAdamW(model.parameters()), 4)
    first, second = MuonAdamW(resumed.parameters()), MuonAdamW(resumed.parameters())
    _train(resumed, first, 2)
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(_train(resumed, second, 2, torch.channels_last), expected)
