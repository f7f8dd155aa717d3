"""Hands the shared formulas to a compiler."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from gmiou_mmrotate.functional import intersection
from gmiou_mmrotate.ops import formulas

FORMULA_MODULES = (intersection, formulas)


def compile_formulas(jit: Callable[..., Any], **names: Any) -> dict[str, Any]:
    """The formulas by name, each wrapped in `jit` and seeing `names` as its globals."""
    scope = {"__name__": formulas.__name__, **names}
    for module in FORMULA_MODULES:
        for name, formula in inspect.getmembers(module, inspect.isfunction):
            scope[name] = jit(FunctionType(formula.__code__, scope, name))
    return scope
