"""The stand-in for `mmcv._ext`, loaded under that name where mmcv has no compiled ops."""

from collections.abc import Callable
from typing import Any, NoReturn

from gmiou_mmrotate.errors import GmiouError


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        raise GmiouError(f"mmcv's op {name} needs an mmcv with compiled ops")

    return missing
