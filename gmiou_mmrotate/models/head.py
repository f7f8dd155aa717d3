"""RetinaNet's head for rotated boxes, with an optional branch that classifies the angle."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from mmdet.models.dense_heads import RetinaHead
from mmdet.models.losses import FocalLoss, L1Loss, SmoothL1Loss
from mmdet.models.task_modules import PseudoSampler
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from mmrotate.models.losses import KFLoss
from mmrotate.registry import MODELS, TASK_UTILS
from torch import Tensor, nn

from gmiou_mmrotate.functional.boxes import long_edge
from gmiou_mmrotate.functional.coders import quarter_turn_residue
from gmiou_mmrotate.functional.measures import skew_iou
from gmiou_mmrotate.functional.options import check_choice, check_known
from gmiou_mmrotate.models.box_coding import on_tensors
from gmiou_mmrotate.models.coders import QuarterTurnCoder
from gmiou_mmrotate.models.level_norm import LevelBatchNorm
from gmiou_mmrotate.models.losses.angles import AngleCodeLoss, check_angle_loss
from gmiou_mmrotate.models.losses.base import RotatedBoxLoss
from gmiou_mmrotate.models.losses.quality import IoUFocalLoss
from gmiou_mmrotate.models.overrides import overridden
from gmiou_mmrotate.models.postprocess import Candidates, Thresholds, select, suppress
from gmiou_mmrotate.models.targets import Objects, Targets, match
from gmiou_mmrotate.ops import NEITHER

# mmdet's steps for one level or one image. This head takes them all at once, in steps of its own.
_UNUSED_STEPS = (
    "get_anchors",
    "get_targets",
    "_get_targets_single",
    "loss_by_feat_single",
    "_predict_by_feat_single",
    "_bbox_post_process",
)

# So that thin objects, which begin at a low IoU, still learn.
_LEAST_WEIGHT = 0.5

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
        angle_coder: A code of the angle, such as `DCLCoder`, to predict beside the box.
        loss_angle: The loss on that code.
        angle_source: Which angle a detection gets. `"aspect"` takes the regressed one where the
            aspect ratio exceeds `aspect_threshold` and the coded one, modulo 90 degrees,
            elsewhere; `"regression"` and `"code"` take one alone.
        loss_iou: A second loss on the boxes, added to `loss_bbox`.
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
        check_choice("angle_source", angle_source, ("aspect", "regression", "code"))
        if (angle_coder is None) != (loss_angle is None):
            raise ValueError("set both angle_coder and loss_angle, or neither")
        if angle_source == "code" and angle_coder is None:
            raise ValueError("angle_source='code' needs an angle_coder")
        super().__init__(num_classes, in_channels, **retina_options)
        self._refuse_what_would_be_ignored()
        self.angle_source, self.aspect_threshold = angle_source, aspect_threshold
        self.angle_coder: Any = TASK_UTILS.build(angle_coder) if angle_coder else None
        self.loss_angle: Any = MODELS.build(loss_angle) if loss_angle else None
        self.loss_iou: Any = MODELS.build(loss_iou) if loss_iou else None
        if self.angle_coder is not None:
            channels = self.num_base_priors * self.angle_coder.encode_size
            self.retina_angle_cls = nn.Conv2d(self.feat_channels, channels, 3, padding=1)
            check_angle_loss(self.angle_coder, self.loss_angle)
        self._level_norms = [each for each in self.modules() if isinstance(each, LevelBatchNorm)]
        for norm in self._level_norms:
            norm.make_levels(self.prior_generator.num_levels)

    def _refuse_what_would_be_ignored(self) -> None:
        if step := overridden(self, RetinaHead, _UNUSED_STEPS):
            raise ValueError(
                f"{step} would never be called: override assign, class_loss, box_losses, "
                "angle_loss, decode, loss_by_feat or predict_by_feat"
            )
        if not self.use_sigmoid_cls:
            raise ValueError("loss_cls needs use_sigmoid=True")
        Thresholds.parse(self.test_cfg)
        if cfg := self.train_cfg:
            known = ["assigner", "pos_weight", "sampler", "allowed_border", "debug"]
            check_known("train_cfg", cfg, known)
            check_choice("train_cfg.allowed_border", cfg.get("allowed_border", -1), [-1])
            check_choice("train_cfg.debug", cfg.get("debug", False), [False])
            if type(self.sampler) is not PseudoSampler:
                raise ValueError("train_cfg.sampler must be PseudoSampler: every anchor is used")

    def forward(self, x: Maps) -> tuple[list, ...]:
        levels = []
        for level, features in enumerate(x):
            self._choose_norms(level)
            levels.append(self.forward_single(features))
        self._choose_norms(0)  # or the fast path would take the model for changed
        return tuple(map(list, zip(*levels, strict=True)))

    def _choose_norms(self, level: int) -> None:
        for norm in self._level_norms:
            norm.level = level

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

    def level_sizes(self, sizes: Sizes) -> list[int]:
        """How many anchors maps of these sizes have, each."""
        return [height * width * self.num_base_priors for height, width in sizes]

    def anchors(self, sizes: Sizes, device: torch.device) -> Tensor:
        """`(A, 5)` anchors for maps of these sizes."""
        return _anchors(self.prior_generator, sizes, device)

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
        return self.dense_loss(outputs, anchors, targets, fixed_shapes=False)

    def assign(self, sizes: Sizes, objects: Objects) -> Targets:
        anchors = self.anchors(sizes, objects.boxes.device)
        matched = match(self.assigner, anchors, self.level_sizes(sizes), objects)
        return Targets.gather(objects, matched)

    def dense_loss(
        self, outputs: Outputs, anchors: Tensor, targets: Targets, fixed_shapes: bool = True
    ) -> dict[str, Tensor]:
        """All the losses. The box and angle losses get the positive anchors alone or, with
        `fixed_shapes`, every anchor, with a weight of 0 for the others."""
        positive = targets.labels >= 0
        logits, labels = outputs.class_logits.flatten(0, 1), targets.labels.flatten()

        def rows(values: Tensor) -> Tensor:
            return values.flatten(0, 1) if fixed_shapes else values[positive]

        def predicted(values: Tensor) -> Tensor:
            # NaN times zero is NaN, so the other anchors' outputs are replaced, not only weighted.
            return torch.where(weight[:, None] > 0, rows(values), 0)

        weight, boxes = rows(positive).float(), rows(targets.boxes)
        anchors = rows(anchors.expand_as(targets.boxes))
        offsets = predicted(outputs.offsets)
        codes = None if outputs.angle_logits is None else predicted(outputs.angle_logits)
        if isinstance(self.loss_cls, IoUFocalLoss):
            with torch.no_grad():
                ious = weight * skew_iou(self.decode(anchors, offsets, codes), boxes)
            weight = weight * ious.clamp(min=_LEAST_WEIGHT)
            count = weight.sum().clamp(min=1)
            if not fixed_shapes:
                ious = ious.new_zeros(len(labels)).masked_scatter_(positive.flatten(), ious)
            losses = {"loss_cls": self.class_loss(logits, labels, count, ious)}
        else:
            # As in mmdet, an image with no positive counts as one.
            count = positive.sum(1).clamp(min=1).sum().float()
            losses = {"loss_cls": self.class_loss(logits, labels, count)}
        losses.update(self.box_losses(offsets, anchors, boxes, weight, count))
        if codes is not None:
            losses["loss_angle"] = self.angle_loss(codes, long_edge(boxes), weight, count)
        return losses

    def class_loss(
        self, logits: Tensor, labels: Tensor, count: Tensor, ious: Tensor | None = None
    ) -> Tensor:
        """Of `(N, C)` logits. A label is a class, `BACKGROUND` or `NEITHER`.

        `ious`, the positive anchors' targets, is passed only for `IoUFocalLoss`.
        """
        weight = (labels != NEITHER).float()
        if (pos_weight := self.train_cfg.get("pos_weight", -1)) > 0:
            weight = torch.where(labels >= 0, pos_weight, weight)
        if ious is not None or type(self.loss_cls) is FocalLoss:
            # Given one-hot targets it stays in plain torch, which compiles in one piece.
            target = labels[:, None] == torch.arange(self.num_classes, device=labels.device)
            target = target if ious is None else target * ious[:, None]
        else:
            target = torch.where(labels >= 0, labels, self.num_classes)
        return self.loss_cls(logits, target, weight, avg_factor=count)

    def box_losses(
        self, offsets: Tensor, anchors: Tensor, boxes: Tensor, weight: Tensor, count: Tensor
    ) -> dict[str, Tensor]:
        """Of `(N, 5)` offsets from `anchors`, against the ground-truth `boxes`."""
        coder = on_tensors(self.bbox_coder)
        encoded = offsets, coder.encode(anchors, boxes)
        decoded = coder.decode(anchors, offsets), boxes
        both = dict(avg_factor=count, pred_decode=decoded[0], targets_decode=decoded[1])

        def apply(loss: Any, takes_boxes: bool) -> Tensor:
            if isinstance(loss, RotatedBoxLoss | KFLoss):
                return loss(*encoded, weight, **both)
            return _mmdet_loss(loss, *(decoded if takes_boxes else encoded), weight, count)

        main = self.loss_bbox
        losses = {"loss_bbox": apply(main, self.reg_decoded_bbox)}
        # Only for the log, and only where the sum is known to be of these two terms.
        if type(main).forward is RotatedBoxLoss.forward and main.centre_term:
            with torch.no_grad():
                centre = main.terms(*encoded, weight, **both)["loss_centre"]
            losses = {"loss_bbox": losses["loss_bbox"] - centre, "loss_centre": centre}
        if self.loss_iou is not None:
            losses["loss_iou"] = apply(self.loss_iou, takes_boxes=True)
        return losses

    def angle_loss(self, logits: Tensor, boxes: Tensor, weight: Tensor, count: Tensor) -> Tensor:
        """Of `(N, n)` logits, against the angles of long-edge `boxes`."""
        loss, codes = self.loss_angle, self.angle_coder.encode(boxes[:, 4:])
        if not isinstance(loss, AngleCodeLoss):
            return _mmdet_loss(loss, logits, codes, weight, count)
        angles = self.angle_coder.decode(logits.detach()) if loss.adarsw else None
        return loss(logits, codes, weight, avg_factor=count, pred_angles=angles, target_boxes=boxes)

    def predict_by_feat(
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        angle_preds: Maps,
        batch_img_metas: list[dict],
        cfg: Mapping[str, Any] | None = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        limits, sizes = Thresholds.parse(cfg or self.test_cfg), sizes_of(cls_scores)
        logits, offsets, angle_logits = self.flatten(cls_scores, bbox_preds, angle_preds)
        images, rows, labels = select(logits, self.level_sizes(sizes), limits)
        boxes = self.decode(
            self.anchors(sizes, logits.device)[rows],
            offsets[images, rows],
            None if angle_logits is None else angle_logits[images, rows],
        )
        candidates = Candidates(images, boxes, logits[images, rows, labels].sigmoid(), labels)
        factors = [meta["scale_factor"] if rescale else (1, 1) for meta in batch_img_metas]
        return suppress(candidates, factors, limits, with_nms)

    def decode(self, anchors: Tensor, offsets: Tensor, angle_logits: Tensor | None) -> Tensor:
        """`(N, 5)` long-edge boxes, with the angle that `angle_source` asks for."""
        # The code is of the long edge's angle, and a Gaussian loss lets the sides swap.
        boxes = long_edge(on_tensors(self.bbox_coder).decode(anchors, offsets))
        if angle_logits is None or self.angle_source == "regression":
            return boxes
        angles = self.angle_coder.decode(angle_logits)
        w, h, regressed = boxes[..., 2:].unbind(-1)
        if self.angle_source == "aspect" or isinstance(self.angle_coder, QuarterTurnCoder):
            angles = regressed + quarter_turn_residue(angles - regressed)
        if self.angle_source == "aspect":
            angles = torch.where(w > self.aspect_threshold * h, regressed, angles)
        return long_edge(torch.cat((boxes[..., :4], angles[..., None]), dim=-1))


def sizes_of(maps: Maps) -> Sizes:
    return tuple((m.shape[2], m.shape[3]) for m in maps)


@lru_cache(maxsize=32)
def _anchors(generator: Any, sizes: Sizes, device: torch.device) -> Tensor:
    return torch.cat([get_box_tensor(a) for a in generator.grid_priors(sizes, device=device)])


def _in_full_precision(conv: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return conv(features.to(conv.weight.dtype))


def _mmdet_loss(loss: Any, pred: Tensor, target: Tensor, weight: Tensor, count: Tensor) -> Tensor:
    """Call a loss as mmdet's heads do, with one weight an element."""
    weight = weight[:, None].expand_as(pred)
    if type(loss) in (L1Loss, SmoothL1Loss):
        # Given weights, these two wait for the device to say whether any is positive.
        return (loss(pred, target, reduction_override="none") * weight).sum() / count
    return loss(pred, target, weight, avg_factor=count)
