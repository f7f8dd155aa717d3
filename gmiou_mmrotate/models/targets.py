"""From a batch's objects, whose number varies, to one target an anchor, whose shape is fixed."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import RotatedBoxes
from torch import Tensor
from torch.nn.functional import pad

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.models.assigners import RotatedAdaptiveAssigner, RotatedMaxIoUAssigner
from gmiou_mmrotate.ops import BACKGROUND, NEITHER


class Objects(NamedTuple):
    """All objects of a batch. Image `i` owns rows `offsets[i]:offsets[i + 1]`."""

    boxes: Tensor
    labels: Tensor
    ignored: Tensor
    offsets: Tensor

    @classmethod
    def pack(cls, instances: Sequence[Any], ignored: Sequence[Any] | None = None) -> "Objects":
        """From one mmdet `InstanceData` an image, and likewise its ignore regions."""
        boxes, labels, counts = [], [], [0]
        for wanted, region in zip(instances, ignored or [None] * len(instances), strict=True):
            boxes.append(get_box_tensor(wanted.bboxes))
            labels.append(wanted.labels)
            if region is not None and len(region):
                boxes.append(get_box_tensor(region.bboxes))
                labels.append(wanted.labels.new_full((len(region),), BACKGROUND))
            counts.append(len(wanted) + (0 if region is None else len(region)))
        if boxes[0].shape[-1] != 5:
            raise GmiouError(
                "the head needs rotated boxes: add ConvertBoxType with "
                "box_type_mapping=dict(gt_bboxes='rbox') to the training pipeline"
            )
        all_labels = torch.cat(labels)
        offsets = torch.tensor(counts).cumsum(0).int().to(all_labels.device, non_blocking=True)
        return cls(torch.cat(boxes).float(), all_labels, all_labels == BACKGROUND, offsets)


def match(assigner: Any, anchors: Tensor, level_sizes: Sequence[int], objects: Objects) -> Tensor:
    """For each of `(B, A)` anchors, a row of `objects`, `BACKGROUND` or `NEITHER`."""
    # Of `assign_batch` and mmdet's `assign`, the one that was defined last is the one meant.
    owner = next(c for c in type(assigner).__mro__ if {"assign", "assign_batch"} & set(vars(c)))
    ours = owner in (RotatedMaxIoUAssigner, RotatedAdaptiveAssigner)
    if ours or "assign_batch" in vars(owner):
        batch = objects.boxes, objects.offsets, objects.ignored
        matched = assigner.assign_batch(anchors, level_sizes, *batch)
        return assigner.spare_ignored(matched, anchors, level_sizes, *batch) if ours else matched
    priors, matches = InstanceData(priors=RotatedBoxes(anchors, clone=False)), []
    for start, stop in pairwise(objects.offsets.tolist()):
        rows = torch.arange(start, stop, device=anchors.device)
        wanted, regions = rows[~objects.ignored[rows]], rows[objects.ignored[rows]]
        truth, ignored = (
            InstanceData(bboxes=RotatedBoxes(objects.boxes[part]), labels=objects.labels[part])
            for part in (wanted, regions)
        )
        # mmdet counts objects from 1, with 0 for background and -1 for ignored anchors.
        found = assigner.assign(priors, truth, ignored).gt_inds
        matches.append(torch.cat((rows.new_tensor([NEITHER, BACKGROUND]), wanted))[found + 1])
    return torch.stack(matches)


class Targets(NamedTuple):
    """What each of a batch's `(B, A)` anchors should predict.

    A label is a class, `BACKGROUND`, or `NEITHER` for an anchor that the loss ignores.
    Anchors that match no object get a unit box, so that arithmetic on all rows stays finite.
    """

    boxes: Tensor
    labels: Tensor

    @classmethod
    def gather(cls, objects: Objects, matched: Tensor) -> "Targets":
        """`matched` is an assigner's result: a row of `objects`, `BACKGROUND` or `NEITHER`."""
        rows = matched.long()
        # The two rows of padding are the ones that those two negative values index.
        boxes = pad(objects.boxes, (0, 0, 0, 2), value=1.0)[rows]
        return cls(boxes, torch.where(rows >= 0, pad(objects.labels, (0, 2))[rows], rows))
