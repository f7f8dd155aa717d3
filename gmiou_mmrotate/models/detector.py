"""RetinaNet whose neck fits itself between the backbone and the head."""

import copy
from typing import Any

import torch
from mmdet.models import SingleStageDetector
from mmengine.config import ConfigDict
from mmrotate.registry import MODELS

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.models.backbone import TimmBackbone
from gmiou_mmrotate.registry import registered_as

USUAL_STRIDES = [8, 16, 32]
_PROBE_SIDE = 128


class GMIoURetinaNet(SingleStageDetector):
    """mmdet's `RetinaNet`, with the levels stated once: as the anchor generator's `strides`.

    The neck's `in_channels`, `start_level`, `end_level` and `num_outs` follow from those and from
    the backbone's maps, unless they are given. A `TimmBackbone` ends where the levels do, if
    its `max_stride` does not end it sooner.
    """

    def __init__(self, backbone: dict, neck: dict, bbox_head: dict, **options: Any) -> None:
        head = ConfigDict(copy.deepcopy(bbox_head))
        strides = head.anchor_generator.strides = head.anchor_generator.strides or USUAL_STRIDES
        if TimmBackbone in (backbone["type"], *registered_as(str(backbone["type"]), "MODELS")):
            last = min(max(strides), backbone.get("max_stride", max(strides)))
            backbone = {**backbone, "max_stride": last}
        super().__init__(backbone, None, head, **options)
        self.neck = MODELS.build({**self._fitting_neck(list(strides)), **neck})

    def _fitting_neck(self, strides: list[int]) -> dict[str, Any]:
        self.backbone.eval()
        with torch.no_grad():
            maps = self.backbone(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
        self.backbone.train()
        found = [_PROBE_SIDE // each.shape[-1] for each in maps]
        if strides[0] not in found:
            raise GmiouError(
                f"the anchors begin at stride {strides[0]}, and the backbone's maps have the "
                f"strides {', '.join(map(str, found))}"
            )
        return dict(
            in_channels=[each.shape[1] for each in maps],
            start_level=found.index(strides[0]),
            end_level=found.index(strides[-1]) if strides[-1] in found[:-1] else -1,
            num_outs=len(strides),
        )
