"""What the stand-in lacks, and which parts of a config need it."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from gmiou_mmrotate.errors import GmiouError

# MMRotate's detectors that run on the stand-in, and those that do not.
DETECTORS = (
    *("RetinaNet", "FCOS", "ATSS", "RTMDet-R", "Faster R-CNN", "Oriented R-CNN"),
    *("RoI Transformer", "R3Det", "S2ANet"),
)
OTHER_DETECTORS = ("RepPoints", "Oriented RepPoints", "CFA", "SASM", "Gliding Vertex", "ReDet")

# An op that is missing, and the types in a config that call it.
_CALLERS = {
    "min_area_polygons": (
        *("RotatedRepPointsHead", "OrientedRepPointsHead", "CFAHead", "SAMRepPointsHead"),
    ),
    "chamfer_distance": ("OrientedRepPointsHead",),
    "convex_iou": ("MaxConvexIoUAssigner", "SASAssigner", "CFAHead"),
    "convex_giou": ("ConvexGIoULoss", "BCConvexGIoULoss"),
    "points_in_polygons": ("SASAssigner", "SpatialBorderLoss"),
    "nms_quadri": ("nms_quadri",),
    "softnms": ("soft_nms",),
    "riroi_align_rotated": ("RiRoIAlignRotated",),
    "roi_pool": ("RoIPool",),
    "deform_roi_pool": ("DeformRoIPoolPack", "ModulatedDeformRoIPoolPack"),
    "modulated_deform_conv": ("DCNv2", "DyHead"),
    "carafe": ("carafe", "FPN_CARAFE"),
}
MAX_POOLING = "roi_align with pool_mode='max'"


def missing_op(*names: str) -> GmiouError:
    return GmiouError(
        f"mmcv is not compiled, and gmiou_mmrotate has no stand-in for {', '.join(names)}; install "
        "an mmcv with compiled ops, such as conda-forge's (conda install -c conda-forge mmcv)"
    )


def stand_in_is_used() -> bool:
    return str(import_module("mmcv._ext").__file__).endswith(".py")


def require_ops(settings: Any) -> None:
    """Refuse these parts of a config now, if they would stop on an op, perhaps an epoch later."""
    if (names := sorted(set(_lacking(settings)))) and stand_in_is_used():
        raise missing_op(*names)


def _lacking(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping):
        named = node.get("type")
        name = str(getattr(named, "__name__", named)).rpartition(".")[2]
        yield from (op for op, callers in _CALLERS.items() if name in callers)
        if name == "RoIAlign" and node.get("pool_mode") == "max":
            yield MAX_POOLING
        if name == "DOTAMetric" and node.get("predict_box_type") == "qbox":
            yield "box_iou_quadri"
        node = list(node.values())
    for item in node if isinstance(node, list | tuple) else ():
        yield from _lacking(item)
