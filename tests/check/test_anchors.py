import math

import pytest
import torch

from gmiou_mmrotate import ops
from gmiou_mmrotate.check.anchors import AnchorGrid
from gmiou_mmrotate.engine.config import load_config


@pytest.mark.parametrize("horizontal", [True, False])
def test_the_nearby_anchors_tell_what_all_of_them_would(horizontal):
    grid = AnchorGrid(load_config("gmiou_retinanet").model.bbox_head.anchor_generator, 256)
    x, y, length, aspect, angle = torch.rand(5, 600, generator=torch.Generator().manual_seed(0))
    w = 8 * 30**length
    boxes = torch.stack((256 * x, 256 * y, w, w / 8**aspect, math.pi * angle), dim=1)
    anchors = torch.cat([level.reshape(-1, 5) for level in grid.levels])
    assert len(anchors) == 9 * (32**2 + 16**2 + 8**2 + 4**2 + 2**2)
    expected = ops.box_iou(boxes, anchors, horizontal=horizontal).amax(1)
    assert 0.1 < (expected < 0.5).float().mean() < 0.9
    found = grid.best_iou(boxes, horizontal)
    assert torch.equal(found < 0.5, expected < 0.5)
    # A slanted needle can fit a farther anchor a little less badly.
    torch.testing.assert_close(found, expected, atol=1e-4 if horizontal else 0.02, rtol=0)
