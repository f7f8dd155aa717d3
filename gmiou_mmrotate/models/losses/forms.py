"""How a measure of overlap becomes a loss."""

import torch
from torch import Tensor

from gmiou_mmrotate.functional.pairs import at_least, safe_sqrt

# What `fun` makes of a measure that is greatest at a perfect match.
FORMS = {
    "none": lambda x: 1 - x,
    "ln": lambda x: -x.log(),
    "exp": lambda x: torch.expm1(1 - x),
    "sqrt": lambda x: safe_sqrt(1 - x),
}


def overlap_loss(iou: Tensor, fun: str) -> Tensor:
    # Unlike the Gaussian measures, an overlap can be exactly 0.
    return FORMS[fun](at_least(iou, 1e-6) if fun == "ln" else iou)
