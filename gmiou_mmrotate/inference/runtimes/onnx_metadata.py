"""What an ONNX file of `gmiou export` says of its model. Each value is stored as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields

from gmiou_mmrotate.checkpoints.validation import check_description
from gmiou_mmrotate.dota.framing import Framing
from gmiou_mmrotate.errors import GmiouError

FORMAT = 1
INPUT, OUTPUTS = "images", ["boxes", "scores"]


@dataclass(frozen=True)
class Metadata:
    """Early files lack the fields that have defaults. A cap of 0 or less is no cap.

    Args:
        threshold: The score of the best F1 in validation, if that is known.
        nms_pre: The most scores of each level that reach NMS.
        level_sizes: How many anchors each level has.
    """

    classes: list[str]
    framing: Framing
    score_threshold: float
    nms_iou: float
    class_agnostic: bool = False
    threshold: float | None = None
    min_bbox_size: float = 0
    nms_pre: int = 0
    level_sizes: Sequence[int] = ()
    max_per_img: int = 0
    vote_iou: float = 1

    def to_properties(self) -> dict[str, str]:
        values = asdict(self)
        values = {"format": FORMAT, **values.pop("framing"), **values}
        return {key: json.dumps(value) for key, value in values.items()}

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> "Metadata":
        """Other keys are passed over, since ONNX's tools add their own."""
        if not properties.keys() >= {"format", "classes", "tile_size"}:
            raise GmiouError("gmiou export did not write it, or its metadata has been removed")
        if (version := properties["format"]) != str(FORMAT):
            raise GmiouError(f"it has format {version:.20}: upgrade gmiou_mmrotate")

        def stored(kind: type) -> dict:
            names = (field.name for field in fields(kind))
            return {name: json.loads(properties[name]) for name in names if name in properties}

        try:
            found = cls(**stored(cls), framing=Framing.from_dict(stored(Framing)))
            check_description(found.classes, found.framing, found.threshold)
            found._check_limits()
        except (AttributeError, RecursionError, TypeError, ValueError) as error:
            raise GmiouError(f"its metadata is damaged ({error}): export it again") from None
        return found

    def _check_limits(self) -> None:
        if not all(0 <= each <= 1 for each in (self.score_threshold, self.nms_iou, self.vote_iou)):
            raise ValueError("a threshold is not from 0 to 1")
        counts = (self.nms_pre, self.max_per_img, *self.level_sizes)
        if not all(isinstance(count, int) for count in counts):
            raise ValueError("a count is no whole number")
        if not isinstance(self.min_bbox_size, int | float):
            raise ValueError("min_bbox_size is no number")
