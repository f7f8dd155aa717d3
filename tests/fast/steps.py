"""Training a tiny model on the ladder, and with MMEngine's own step, which is the oracle."""

import copy
from functools import partial

import torch
from mmengine.dataset import pseudo_collate
from mmengine.optim import OptimWrapper

from gmiou_mmrotate.fast.batches import collate
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from tests.tiny import SIZE, random_items

OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.002, momentum=0.9, weight_decay=1e-2),
    # A large eps, or rounding would decide the sign of each step where the gradient is 0.
    "adamw": lambda p: torch.optim.AdamW(p, lr=2e-4, eps=1e-2),
    "unfused": lambda p: torch.optim.RMSprop(p, lr=1e-4, eps=1e-2),
}
FULL, SMALL = (SIZE, SIZE), (64, SIZE)
# Object counts and image sizes, each shape often enough to be captured, and a short last batch.
BATCHES = [
    ([3, 1], FULL),
    ([0, 0], FULL),
    ([2, 5], SMALL),
    ([40, 2], FULL),
    ([1, 1], SMALL),
    ([0, 7], FULL),
    ([4, 0], SMALL),
    ([6, 6], FULL),
    ([2, 3], SMALL),
    ([9, 1], FULL),
    ([2], FULL),
]
CLIP = dict(max_norm=5.0)


def fast_pair(model, optimizer="sgd", accumulate=1, **settings):
    fast = FastModel(model, FastSettings(**{"precision": "fp32", **settings})).train()
    inner = OPTIMIZERS[optimizer](model.parameters())
    return fast, FusedOptimWrapper(inner, accumulate, dict(CLIP), fast.network.settings.precision)


def step(fast, wrapper, items):
    fast.train_step(collate(items, fast.network.padding), wrapper)
    return fast.unread_log


def train(take_step, wrapper, batches=BATCHES, before_step=int):
    wrapper.initialize_count_status(torch.nn.Identity(), 0, len(batches))
    for seed, (counts, size) in enumerate(batches):
        if seed == 7:
            wrapper.param_groups[0]["lr"] *= 0.1
        before_step(seed)
        take_step(random_items(counts, seed, size))


def trained_plainly(model, optimizer="sgd", accumulate=1, batches=BATCHES, hook=None):
    """A trained copy of `model`. `hook(model, step)` runs before each step."""
    plain = copy.deepcopy(model).train()
    wrapper = OptimWrapper(OPTIMIZERS[optimizer](plain.parameters()), accumulate, dict(CLIP))
    before_step = partial(hook, plain) if hook else int
    train(
        lambda items: plain.train_step(pseudo_collate(items), wrapper),
        wrapper,
        batches,
        before_step,
    )
    return plain


def flat_state(model):
    return torch.cat([t.detach().flatten().double() for t in model.parameters()])


def assert_same_training(start, ours, theirs, tolerance):
    moved = (flat_state(theirs) - start).norm()
    assert moved > 0
    assert (flat_state(ours) - flat_state(theirs)).norm() < tolerance * moved
    for our_buffer, their_buffer in zip(ours.buffers(), theirs.buffers(), strict=True):
        torch.testing.assert_close(our_buffer, their_buffer, rtol=0.1, atol=tolerance)
