"""Quicker convolutions: with frozen batch norms folded in, and by Winograd's method."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

from gmiou_mmrotate.fast.cpu import winograd
from gmiou_mmrotate.fast.patching import Patch


class _Uses(TorchFunctionMode):
    """Counts the operations that each tensor goes into."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[Tensor] = Counter()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if result is None or _tensors(result):  # asking for a shape is no use
            self.counts.update(_tensors((args, kwargs)))
        return result


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(values)[0] if isinstance(leaf, Tensor)]


def find_pairs(model: nn.Module, run: Callable[[], Any]) -> dict[nn.Module, nn.Module]:
    """Each convolution whose output, in `run`, goes to one batch norm and to nothing else."""
    seen: defaultdict[nn.Module, list[Tensor]] = defaultdict(list)

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen[layer].append(output if type(layer) is nn.Conv2d else inputs[0])

    layers = [m for m in model.modules() if type(m) in (nn.Conv2d, nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    try:
        with torch.no_grad(), _Uses() as uses:
            returned = run()
    finally:
        for hook in hooks:
            hook.remove()
    uses.counts.update(_tensors(returned))
    fed_by = {tuple(map(id, seen[m])): m for m in seen if type(m) is nn.BatchNorm2d}
    return {
        conv: fed_by[key]
        for conv, outputs in seen.items()
        if type(conv) is nn.Conv2d
        and (key := tuple(map(id, outputs))) in fed_by
        and all(uses.counts[output] == 1 for output in outputs)
    }


def _is_untouched(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks
    return not any(hooks) and "forward" not in vars(layer)


def quicker_forwards(
    model: nn.Module, pairs: dict, in_float32: bool, made: dict
) -> Iterator[Patch]:
    """`made` keeps the functions between calls. Given new ones, torch 2.11 would compile again."""
    for conv in model.modules():
        if type(conv) is not nn.Conv2d or not _is_untouched(conv):
            continue
        norm = pairs.get(conv)
        if norm and not norm.training and norm.running_var is not None and _is_untouched(norm):
            yield norm, "forward", _identity
        else:
            norm = None
        key = conv, norm, in_float32
        yield conv, "forward", made.setdefault(key, partial(_convolve, *key))


def _identity(features: Tensor) -> Tensor:
    return features


def _convolve(conv: nn.Conv2d, norm: Any, in_float32: bool, features: Tensor) -> Tensor:
    weight, bias = conv.weight, conv.bias
    if norm is not None:
        # Anew at each call, so that the norm's own weights train and nothing can go stale.
        scale = (norm.running_var + norm.eps).rsqrt()
        scale = scale * norm.weight if norm.affine else scale
        weight = weight * scale[:, None, None, None]
        bias = scale * (-norm.running_mean if bias is None else bias - norm.running_mean)
        bias = bias + norm.bias if norm.affine else bias
    if in_float32 and winograd.suits(conv, features):
        return winograd.convolve(features, weight, bias)
    return conv._conv_forward(features, weight, bias)
