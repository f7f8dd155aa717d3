import pytest
import torch
from mmrotate.models.task_modules import DeltaXYWHTRBBoxCoder
from mmrotate.structures.bbox import RotatedBoxes

from gmiou_mmrotate.functional.boxes import long_edge
from gmiou_mmrotate.functional.coders import OffsetCoder


@pytest.mark.parametrize("edge_swap", [True, False])
@pytest.mark.parametrize("project", [True, False])
def test_offsets_are_mmrotates_and_decode_to_the_same_box(edge_swap, project):
    rng = torch.Generator().manual_seed(0)
    anchors, boxes = torch.rand(2, 500, 5, generator=rng) * torch.tensor([200, 200, 90, 90, 6])
    anchors[:, 2:4] += 4
    boxes[:, 2:4] += 4
    scales = (0.1, 0.1, 0.2, 0.2, 0.1)
    ours = OffsetCoder(scales, edge_swap, project)
    theirs = DeltaXYWHTRBBoxCoder(
        target_stds=scales, angle_version="le90", edge_swap=edge_swap, proj_xy=project
    )

    offsets = ours.encode(anchors, boxes)

    expected = theirs.encode(RotatedBoxes(anchors), RotatedBoxes(boxes))
    torch.testing.assert_close(offsets, expected, atol=1e-3, rtol=1e-4)
    decoded = long_edge(ours.decode(anchors, offsets))
    torch.testing.assert_close(decoded, long_edge(boxes), atol=1e-3, rtol=1e-4)


def test_a_side_of_zero_and_a_wild_offset_stay_finite():
    anchor, coder = torch.tensor([0.0, 0, 32, 32, 0]), OffsetCoder()
    assert coder.encode(anchor, torch.tensor([30.0, 10, 40, 0, 0])).isfinite().all()
    assert coder.decode(anchor, torch.full((5,), 1e3)).isfinite().all()
