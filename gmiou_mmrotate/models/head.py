"""RetinaNet's head for rotated boxes, with an optional branch that classifies the angle."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.dense_heads import RetinaHead
from mmdet.models.losses import FocalLoss
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from mmrotate.models.task_modules import DeltaXYWHTRBBoxCoder
from mmrotate.registry import MODELS, TASK_UTILS
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from gmiou_mmrotate.functional.boxes import long_edge
from gmiou_mmrotate.functional.coders import OffsetCoder, quarter_turn_residue
from gmiou_mmrotate.models.losses.boxes import RotatedBoxLoss
from gmiou_mmrotate.models.postprocess import Candidates, suppress
from gmiou_mmrotate.models.targets import Objects, Targets
from gmiou_mmrotate.ops import NEITHER

ANGLE_SOURCES = ("aspect", "regression", "code")
_CACHED_SIZES = 32

Maps = Sequence[Tensor]
Sizes = tuple[tuple[int, int], ...]


class Outputs(NamedTuple):
    """The head's maps as float32 rows, `(B, A, n)`, over the anchors of all levels."""

    class_logits: Tensor
    offsets: Tensor
    angle_logits: Tensor | None


class GMIoURetinaHead(RetinaHead):
    """mmdet's `RetinaHead`, with its parameter names, and a loss whose shapes are fixed.

    Args:
        angle_coder: `DCLCoder` or `CSLAngleCoder`, to classify the angle as well as regress it.
        loss_angle: The loss on that code.
        angle_source: Which angle a detection gets. `"aspect"` takes the regressed one where the
            aspect ratio exceeds `aspect_threshold` and the coded one, modulo 90 degrees,
            elsewhere; `"regression"` and `"code"` take one alone.
        loss_iou: A second rotated-box loss, added to `loss_bbox`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        angle_coder: dict | None = None,
        loss_angle: dict | None = None,
        angle_source: str = "aspect",
        aspect_threshold: float = 1.3,
        loss_iou: dict | None = None,
        **retina_options: Any,
    ) -> None:
        if angle_source not in ANGLE_SOURCES:
            raise ValueError(f"angle_source must be one of {ANGLE_SOURCES}, not {angle_source!r}")
        if (angle_coder is None) != (loss_angle is None):
            raise ValueError("set both angle_coder and loss_angle, or neither")
        if angle_source == "code" and angle_coder is None:
            raise ValueError("angle_source='code' needs an angle_coder")
        super().__init__(num_classes, in_channels, **retina_options)
        if not isinstance(self.loss_cls, FocalLoss):
            raise ValueError("loss_cls must be mmdet.FocalLoss")
        if self.train_cfg and not hasattr(self.assigner, "assign_batch"):
            raise ValueError(
                "train_cfg.assigner must be RotatedMaxIoUAssigner or RotatedAdaptiveAssigner"
            )
        self.offset_coder = _offset_coder(self.bbox_coder)
        self.angle_source, self.aspect_threshold = angle_source, aspect_threshold
        self.angle_coder: Any = TASK_UTILS.build(angle_coder) if angle_coder else None
        self.loss_angle: Any = MODELS.build(loss_angle) if loss_angle else None
        self.loss_iou: Any = MODELS.build(loss_iou) if loss_iou else None
        if self.angle_coder is not None:
            channels = self.num_base_priors * self.angle_coder.encode_size
            self.retina_angle_cls = nn.Conv2d(self.feat_channels, channels, 3, padding=1)
        self._anchors: dict[tuple[Sizes, torch.device], Tensor] = {}

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        class_features = box_features = x
        for class_conv, box_conv in zip(self.cls_convs, self.reg_convs, strict=True):
            class_features, box_features = class_conv(class_features), box_conv(box_features)
        # bf16 would round an angle to half a degree, and tie the scores that rank detections.
        offsets = _in_full_precision(self.retina_reg, box_features)
        if self.training:
            class_logits = self.retina_cls(class_features)
        else:
            class_logits = _in_full_precision(self.retina_cls, class_features)
        angle_logits = None if self.angle_coder is None else self.retina_angle_cls(box_features)
        return class_logits, offsets, angle_logits

    def flatten(self, class_maps: Maps, offset_maps: Maps, angle_maps: Maps) -> Outputs:
        def rows(maps: Maps) -> Tensor:
            width = maps[0].shape[1] // self.num_base_priors
            levels = [m.permute(0, 2, 3, 1).reshape(m.shape[0], -1, width) for m in maps]
            return torch.cat(levels, dim=1).float()

        angle_logits = None if self.angle_coder is None else rows(angle_maps)
        return Outputs(rows(class_maps), rows(offset_maps), angle_logits)

    def map_sizes(self, height: int, width: int) -> Sizes:
        """The sizes of the maps that an input of this size gives."""
        strides = self.prior_generator.strides
        return tuple((math.ceil(height / y), math.ceil(width / x)) for x, y in strides)

    def anchors(self, sizes: Sizes, device: torch.device) -> Tensor:
        """`(A, 5)` anchors for maps of these sizes."""
        if (sizes, device) not in self._anchors:
            if len(self._anchors) == _CACHED_SIZES:
                self._anchors.clear()
            levels = self.prior_generator.grid_priors(sizes, device=device)
            self._anchors[sizes, device] = torch.cat([get_box_tensor(a) for a in levels])
        return self._anchors[sizes, device]

    def assign(self, sizes: Sizes, objects: Objects) -> Targets:
        anchors = self.anchors(sizes, objects.boxes.device)
        matched = self.assigner.assign_batch(
            anchors, self._level_sizes(sizes), objects.boxes, objects.offsets, objects.ignored
        )
        return Targets.gather(objects, matched)

    def loss_by_feat(
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        angle_preds: Maps,
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: list[InstanceData] | None = None,
    ) -> dict[str, Tensor]:
        sizes = sizes_of(cls_scores)
        targets = self.assign(sizes, Objects.pack(batch_gt_instances, batch_gt_instances_ignore))
        outputs = self.flatten(cls_scores, bbox_preds, angle_preds)
        anchors = self.anchors(sizes, cls_scores[0].device)
        return self.dense_loss(outputs, anchors, targets, fixed_shapes=anchors.is_cuda)

    def dense_loss(
        self, outputs: Outputs, anchors: Tensor, targets: Targets, fixed_shapes: bool = True
    ) -> dict[str, Tensor]:
        """Every loss over every anchor, under masks, so that no shape depends on the data.

        Without `fixed_shapes` the positives are picked out first, which a CPU does at no cost.
        """
        positive = targets.labels >= 0

        def rows(values: Tensor) -> Tensor:
            return values.flatten(0, 1) if fixed_shapes else values[positive]

        # As in mmdet, an image with no positive counts as one.
        count = positive.sum(1).clamp(min=1).sum().float()
        losses = {"loss_cls": self._class_loss(outputs.class_logits, targets.labels) / count}
        weight, boxes = rows(positive).float(), rows(targets.boxes)
        # NaN times zero is NaN, so the other rows are replaced, not only weighted.
        offsets = torch.where(weight[:, None] > 0, rows(outputs.offsets), 0)
        anchors = rows(anchors.expand_as(targets.boxes))
        losses.update(self._box_losses(offsets, anchors, boxes, weight, count))
        if outputs.angle_logits is not None:
            logits, boxes = rows(outputs.angle_logits), long_edge(boxes)
            losses["loss_angle"] = self.loss_angle(
                logits,
                self.angle_coder.encode(boxes[:, 4]),
                weight,
                avg_factor=count,
                pred_angles=self.angle_coder.decode(logits.detach()),
                target_boxes=boxes,
            )
        return losses

    def _class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        classes = torch.arange(self.num_classes, device=labels.device)
        one_hot = (labels[..., None] == classes).float()
        focal = self.loss_cls
        each = sigmoid_focal_loss(logits, one_hot, focal.alpha, focal.gamma)
        return focal.loss_weight * torch.where(labels != NEITHER, each.sum(-1), 0).sum()

    def _box_losses(
        self, offsets: Tensor, anchors: Tensor, boxes: Tensor, weight: Tensor, count: Tensor
    ) -> dict[str, Tensor]:
        encoded = offsets, self.offset_coder.encode(anchors, boxes)
        decoded = self.offset_coder.decode(anchors, offsets), boxes
        shared: dict = dict(avg_factor=count, pred_decode=decoded[0], targets_decode=decoded[1])
        if isinstance(self.loss_bbox, RotatedBoxLoss):
            losses = self.loss_bbox.terms(*encoded, weight, **shared)
        else:
            pair = decoded if self.reg_decoded_bbox else encoded
            # Weighted here: given weights, mmdet's losses stop to ask whether any is positive.
            each = self.loss_bbox(*pair, reduction_override="none")
            losses = {"loss_bbox": (each.movedim(0, -1) * weight).sum() / count}
        if self.loss_iou is not None:
            losses["loss_iou"] = self.loss_iou(*encoded, weight, **shared)
        return losses

    def predict_by_feat(
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        angle_preds: Maps,
        batch_img_metas: list[dict],
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        cfg = cfg or self.test_cfg
        sizes = sizes_of(cls_scores)
        outputs = self.flatten(cls_scores, bbox_preds, angle_preds)
        anchors = self.anchors(sizes, cls_scores[0].device)
        candidates = self.candidates(outputs, anchors, sizes, cfg["nms_pre"])
        factors = [meta["scale_factor"] for meta in batch_img_metas] if rescale else None
        return suppress(candidates, self.num_classes, cfg, factors, with_nms)

    def candidates(self, outputs: Outputs, anchors: Tensor, sizes: Sizes, limit: int) -> Candidates:
        """The `limit` best pairs of anchor and class on each level, decoded."""
        logits, pairs, start = [], [], 0
        for level in outputs.class_logits.split(self._level_sizes(sizes), dim=1):
            flat = level.flatten(1)
            best = flat.topk(min(limit, flat.shape[1]) if limit > 0 else flat.shape[1])
            logits.append(best.values)
            pairs.append(best.indices + start)
            start += flat.shape[1]
        pair = torch.cat(pairs, dim=1)
        rows = pair // self.num_classes

        def chosen(values: Tensor) -> Tensor:
            return values.gather(1, rows[..., None].expand(-1, -1, values.shape[-1]))

        angle_logits = None if outputs.angle_logits is None else chosen(outputs.angle_logits)
        boxes = self.decode(anchors[rows], chosen(outputs.offsets), angle_logits)
        return Candidates(boxes, torch.cat(logits, dim=1).sigmoid(), pair % self.num_classes)

    def decode(self, anchors: Tensor, offsets: Tensor, angle_logits: Tensor | None) -> Tensor:
        """Long-edge boxes, with the angle that `angle_source` asks for."""
        # The code is of the long edge's angle, and a Gaussian loss lets the sides swap.
        boxes = long_edge(self.offset_coder.decode(anchors, offsets))
        if angle_logits is None or self.angle_source == "regression":
            return boxes
        angles = self.angle_coder.decode(angle_logits)
        if self.angle_source == "aspect":
            w, h, regressed = boxes[..., 2:].unbind(-1)
            nearest = regressed + quarter_turn_residue(angles - regressed)
            angles = torch.where(w > self.aspect_threshold * h, regressed, nearest)
        return long_edge(torch.cat((boxes[..., :4], angles[..., None]), dim=-1))

    def _level_sizes(self, sizes: Sizes) -> list[int]:
        return [height * width * self.num_base_priors for height, width in sizes]


def sizes_of(maps: Maps) -> Sizes:
    return tuple((m.shape[2], m.shape[3]) for m in maps)


def _in_full_precision(conv: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return conv(features.to(conv.weight.dtype))


def _offset_coder(coder: Any) -> OffsetCoder:
    if not isinstance(coder, DeltaXYWHTRBBoxCoder) or coder.angle_version != "le90":
        raise ValueError("bbox_coder must be DeltaXYWHTRBBoxCoder with angle_version='le90'")
    if any(coder.means) or coder.add_ctr_clamp:
        raise ValueError("bbox_coder cannot have target_means or add_ctr_clamp in this head")
    *scales, angle_scale = coder.stds
    angle_scale *= coder.norm_factor * math.pi if coder.norm_factor else 1
    return OffsetCoder((*scales, angle_scale), coder.edge_swap, coder.proj_xy)
