"""The input size to suggest for a config that scales each image or tile to its input."""

from collections.abc import Sequence
from typing import Any

from gmiou_mmrotate.check.anchors import Assignment
from gmiou_mmrotate.check.folders import Sample
from gmiou_mmrotate.datasets.sizing import ObjectSizes
from gmiou_mmrotate.dota.framing import MAX_SHRINK

SIZES = 256, 384, 512, 640, 800, 1024, 1280, 1600, 2048
_IMAGES_TRIED = 100
_SLACK = 0.05  # of the objects, given up for a smaller and quicker input


def try_sizes(model: Any, samples: Sequence[Sample], objects: ObjectSizes) -> dict[int, float]:
    """The share of poorly matched objects at sizes that show the small ones, until it is low."""
    longest = max(sample.long_side for sample in samples)
    least = max(objects.scale() * objects.image_side, longest / MAX_SHRINK)
    labelled = [sample for sample in samples if sample.labels.names]
    tried = labelled[:: -(-len(labelled) // _IMAGES_TRIED)]
    shares = {}
    for size in (size for size in SIZES if size >= least):
        scaled = (sample.labels.polygons * size / sample.long_side for sample in tried)
        shares[size] = float((Assignment(model, size).count(scaled)[1] == 0).mean())
        if shares[size] <= _SLACK:
            break
    return shares


def choose_size(shares: dict[int, float]) -> int | None:
    """The smallest with few poorly matched objects, or else nearly as few as the best has."""
    best = min(shares.values(), default=0)
    enough = _SLACK if best <= _SLACK else best + _SLACK
    return next((size for size, share in shares.items() if share <= enough), None)
