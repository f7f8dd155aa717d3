"""From a batch's objects, whose number varies, to one target an anchor, whose shape is fixed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn.functional import pad

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.ops import BACKGROUND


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


class Targets(NamedTuple):
    """What each of a batch's `(B, A)` anchors should predict.

    A label is a class, `BACKGROUND` or `NEITHER`. Anchors that match no object get a unit box, so
    that arithmetic on all rows stays finite.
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
