"""The losses' forward and backward pass, beside `KFLoss` and mmcv's `diff_iou_rotated_2d`.

python -m tools.benchmarks --only losses
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gmiou_mmrotate import GMIoULoss, KFIoULoss, functional
from tests.boxes import random_boxes
from tools.benchmarks import mmcv_ops
from tools.benchmarks.timing import Row, median_ms, peak_mib

# Pairs: the target ratios, eager and compiled.
Targets = dict[int, tuple[float | None, float | None]]
CUDA_TARGETS: Targets = {1_000: (2, 10), 1_000_000: (2, 30)}
CPU_TARGETS: Targets = {1_000: (None, None), 100_000: (5, None)}

Loss = Callable[..., Tensor]


def _pairs(count: int, device: str) -> tuple[Tensor, Tensor]:
    """Predictions around their targets, and the targets."""
    target = random_boxes(count)
    noise = torch.randn(count, 5, generator=torch.Generator().manual_seed(1))
    pred = target + noise * torch.tensor([3, 3, 0, 0, 0.2])
    pred[:, 2:4] *= (0.2 * noise[:, 2:4]).exp()
    return pred.to(device).requires_grad_(), target.to(device)


def _step(loss: Loss, *inputs: Tensor) -> Callable[[], tuple[Tensor, ...]]:
    learned = [tensor for tensor in inputs if tensor.requires_grad]

    def step() -> tuple[Tensor, ...]:
        value = loss(*inputs)
        return value.detach(), *torch.autograd.grad(value, learned)

    return step


def _check_agreement(ours: Loss, peer: Loss, *inputs: Tensor) -> None:
    """The same value, and the same gradient on all but the 1% of rows that rounding may decide."""
    (value, *gradients), (expected, *references) = _step(ours, *inputs)(), _step(peer, *inputs)()
    torch.testing.assert_close(value, expected, rtol=2e-3, atol=0)
    for gradient, reference in zip(gradients, references, strict=True):
        slack = 0.02 * (reference.norm(dim=1) + reference.norm(dim=1).nanmedian())
        if (share := ((gradient - reference).norm(dim=1) <= slack).float().mean()) < 0.99:
            raise AssertionError(f"gradients agree with the reference on only {share:.1%} of rows")


def _eager_and_compiled(
    work: str,
    ours: Loss,
    peer_name: str,
    peer: Loss | None,
    inputs: tuple[Tensor, ...],
    targets: tuple[float | None, float | None],
) -> Iterator[Row]:
    device = inputs[0].device

    def measure(loss: Loss) -> tuple[float, float | None]:
        step = _step(loss, *inputs)
        return median_ms(step, device, warm_up=3), peak_mib(step, device)

    peer_ms, peer_mib = measure(peer) if peer else (None, None)
    compiled = torch.compile(ours, fullgraph=True, dynamic=False)
    _check_agreement(compiled, ours, *inputs)
    for how, loss, target in zip(("eager", "compiled"), (ours, compiled), targets, strict=True):
        our_ms, our_mib = measure(loss)
        name = f"{work}, forward and backward, {len(inputs[0]):,} pairs, {how}"
        yield Row(name, peer_name, peer_ms, our_ms, target, peer_mib, our_mib)


def _as_a_head_calls(module: Loss) -> Loss:
    def loss(offsets: Tensor, goal: Tensor, weight: Tensor, pred: Tensor, target: Tensor) -> Tensor:
        return module(offsets, goal, weight, pred_decode=pred, targets_decode=target)

    return loss


def _exact_iou(pred: Tensor, target: Tensor) -> Tensor:
    return functional.skew_iou(pred, target).mean()


def _mmcv_iou(pred: Tensor, target: Tensor) -> Tensor:
    from mmcv.ops import diff_iou_rotated_2d

    return diff_iou_rotated_2d(pred[None], target[None]).mean()


def rows(device: str) -> Iterator[Row]:
    from mmrotate.models.losses import KFLoss

    on_cuda = torch.device(device).type == "cuda"
    gmiou, kfiou, stock = (_as_a_head_calls(loss()) for loss in (GMIoULoss, KFIoULoss, KFLoss))
    # mmcv has its differentiable IoU for CUDA only.
    mmcv_iou = _mmcv_iou if on_cuda and mmcv_ops.is_compiled() else None
    for count, targets in (CUDA_TARGETS if on_cuda else CPU_TARGETS).items():
        pred, target = _pairs(count, device)
        offsets = ((pred - target) / 20).detach().requires_grad_()
        inputs = offsets, torch.zeros_like(target), torch.ones_like(target), pred, target
        # MMRotate has no GMIoU; KFIoU is built from the same terms.
        _check_agreement(kfiou, stock, *inputs)
        yield from _eager_and_compiled("GMIoULoss", gmiou, "KFLoss", stock, inputs, targets)

        # Around the origin, since mmcv's float32 corners lose digits far from it.
        centre = torch.nn.functional.pad(target[:, :2], (0, 3))
        pair = (pred - centre).detach().requires_grad_(), target - centre
        if mmcv_iou:
            _check_agreement(_exact_iou, mmcv_iou, *pair)
        targets = targets if on_cuda else (None, None)
        peer_name = "diff_iou_rotated_2d"
        yield from _eager_and_compiled("Exact IoU", _exact_iou, peer_name, mmcv_iou, pair, targets)
