"""Rotated IoU, NMS and assignment, beside mmcv's compiled ops, torchvision and mmdet."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

from gmiou_mmrotate import ops
from tests.boxes import random_boxes, retina_anchors
from tools.benchmarks import mmcv_ops
from tools.benchmarks.timing import REHEARSAL, Row, median_ms, peak_mib

Work = Callable[[], Any]
# mmcv's IoU is wrong on some pairs with collinear edges, so a peer may differ on these shares of
# the nonzero IoUs and of the kept boxes.
IOU_FAULTS = 0.001
NMS_FAULTS = 0.01


def _row(
    work: str,
    peer_name: str,
    peer: Work | None,
    ours: Work,
    agree: Callable[[Any, Any], bool],
    target: float | None,
    device: str,
) -> Row:
    our_ms, our_mib = median_ms(ours, device), peak_mib(ours, device)
    if peer is None or not agree(peer(), ours()):
        fault = "not installed" if peer is None else "RESULTS DIFFER"
        return Row(work, f"{peer_name} ({fault})", None, our_ms, target, our_mib=our_mib)
    peer_ms = median_ms(peer, device, warm_up=0)
    return Row(work, peer_name, peer_ms, our_ms, target, peak_mib(peer, device), our_mib)


def _ious_agree(theirs: Tensor, ours: Tensor) -> bool:
    wrong = ~((theirs - ours).abs_() <= 1e-3)
    return bool(wrong.count_nonzero() <= IOU_FAULTS * ours.count_nonzero())


def _kept_agree(theirs: Tensor, ours: Tensor) -> bool:
    return len(set(theirs.tolist()) ^ set(ours.tolist())) <= NMS_FAULTS * len(ours)


def _mmcv_iou(a: Tensor, b: Tensor) -> Work | None:
    if not mmcv_ops.is_compiled():
        return None
    from mmcv.ops import box_iou_rotated

    return partial(box_iou_rotated, a, b)


def _torchvision_iou(a: Tensor, b: Tensor) -> Work | None:
    if "fmt" not in inspect.signature(torchvision.ops.box_iou).parameters:
        return None
    # It takes degrees, counter-clockwise.
    a, b = (torch.cat([boxes[:, :4], -boxes[:, 4:].rad2deg()], dim=1) for boxes in (a, b))
    work = partial(torchvision.ops.box_iou, fmt="cxcywhr")
    try:
        work(a[:1], b[:1])
    except (ValueError, NotImplementedError):  # this version has no rotated IoU on this device
        return None
    return partial(work, a, b)


def _iou_rows(device: str) -> Iterator[Row]:
    if device == "cpu":
        count = 200 if REHEARSAL else 2000
        pair = random_boxes(count, seed=1), random_boxes(count)
        cases = {f"IoU of {count:,} x {count:,} boxes": pair}
        targets = None, 20
    else:
        anchors = retina_anchors()[0]
        cases = {
            f"IoU of {len(anchors):,} anchors with {count:,} boxes": (random_boxes(count), anchors)
            for count in (30, 300, 2000)
        }
        targets = 5, None
    for work, pair in cases.items():
        a, b = (boxes.to(device) for boxes in pair)
        peers = {"mmcv": _mmcv_iou(a, b), "torchvision": _torchvision_iou(a, b)}
        for (name, peer), target in zip(peers.items(), targets, strict=True):
            yield _row(work, name, peer, partial(ops.box_iou, a, b), _ious_agree, target, device)


def _mmcv_nms(boxes: Tensor, scores: Tensor, labels: Tensor | None) -> Work | None:
    if not mmcv_ops.is_compiled():
        return None
    from mmcv.ops import batched_nms, nms_rotated

    if labels is None:
        return lambda: nms_rotated(boxes, scores, 0.1)[1]
    settings = {"type": "nms_rotated", "iou_threshold": 0.1}
    return lambda: batched_nms(boxes, scores, labels, settings)[1]


def _nms_rows(device: str) -> Iterator[Row]:
    cuda_cases = [(2000, 1, 2), (10_000, 1, 10), (50_000, 1, 30), (80_000, 120, None)]
    cpu_cases = [(500 if REHEARSAL else 10_000, 1, 50)]
    for count, classes, target in cpu_cases if device == "cpu" else cuda_cases:
        boxes = random_boxes(count).to(device)
        scores = (
            torch.randperm(count, generator=torch.Generator().manual_seed(1)).to(device) / count
        )
        labels = torch.arange(count, device=device) % classes if classes > 1 else None
        work = f"NMS of {count:,} boxes" + (f" of {classes} labels" if classes > 1 else "")
        ours = partial(ops.nms, boxes, scores, 0.1, labels)
        peer = _mmcv_nms(boxes, scores, labels)
        yield _row(f"{work} at 0.1", "mmcv", peer, ours, _kept_agree, target, device)


def _assigner_row(count: int, calculator: str, device: str) -> Row:
    from mmdet.models.task_modules.assigners import MaxIoUAssigner
    from mmengine.structures import InstanceData
    from mmrotate.models import task_modules
    from mmrotate.structures.bbox import RotatedBoxes

    from gmiou_mmrotate.models.assigners import CALCULATORS, RotatedMaxIoUAssigner

    side = 256 if device == "cpu" else 1024  # mmcv's CPU op takes many seconds on a whole tile
    anchors = InstanceData(priors=RotatedBoxes(retina_anchors(side)[0].to(device)))
    boxes, labels = random_boxes(count, side).to(device), torch.zeros(count, device=device).long()
    objects = InstanceData(bboxes=RotatedBoxes(boxes), labels=labels)
    stock = MaxIoUAssigner(0.5, 0.4, iou_calculator={"type": getattr(task_modules, calculator)})
    ours = RotatedMaxIoUAssigner(overlap=CALCULATORS[calculator])

    def results(assigner: MaxIoUAssigner | RotatedMaxIoUAssigner) -> tuple[Tensor, Tensor]:
        result = assigner.assign(anchors, objects)
        return result.gt_inds, result.max_overlaps

    def agree(theirs: tuple[Tensor, Tensor], own: tuple[Tensor, Tensor]) -> bool:
        # Below the threshold mmcv's rounding picks among tied anchors, so compare above it.
        sure = own[1] > 0.501
        differing = (theirs[0] != own[0])[sure].float().mean()
        return _ious_agree(theirs[1], own[1]) and bool(differing < 0.02)

    work = f"Assigning {count:,} objects on {side} px by {CALCULATORS[calculator]} IoU"
    peer = partial(results, stock) if mmcv_ops.is_compiled() else None
    return _row(work, "mmdet on mmcv", peer, partial(results, ours), agree, None, device)


def rows(device: str | torch.device) -> Iterator[Row]:
    """Call `mmcv_ops.use` first, unless the installed mmcv has compiled ops."""
    device = torch.device(device).type
    yield from _iou_rows(device)
    yield from _nms_rows(device)
    for count in (30,) if device == "cpu" else (30, 300, 2000):
        for calculator in ("FakeRBboxOverlaps2D", "RBboxOverlaps2D"):
            yield _assigner_row(count, calculator, device)
