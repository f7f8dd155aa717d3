"""Starting from the weights of a model that differs a little, as in its classes or its levels."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from gmiou_mmrotate.checkpoints.format import Description
from gmiou_mmrotate.errors import GmiouError

# The layer that has a row for each class, as MMRotate's heads name it. RPNs and angles have none.
_CLASSIFIER = re.compile(r".*\.(?!rpn_|\w*angle)\w+_cls\.(\d+\.)?(weight|bias)")
_LEAST_SHARE = 0.5


def usable_weights(
    checkpoint: Mapping[str, Any], own: Mapping[str, Tensor], classes: Sequence[str], source: str
) -> dict[str, Tensor]:
    """Those of a checkpoint that fit a model with the weights `own`, and mean the same in it."""
    description = Description.of(checkpoint)
    other_classes = description and list(description.classes) != list(classes)
    usable = {
        name: tensor
        for name, tensor in checkpoint["state_dict"].items()
        if name in own and own[name].shape == tensor.shape
        if not (other_classes and _CLASSIFIER.fullmatch(name))
    }
    if len(usable) < _LEAST_SHARE * len(own):
        raise GmiouError(
            f"{source} fits only {len(usable)} of this model's {len(own)} tensors: name the config "
            "that it was trained with"
        )
    return usable
