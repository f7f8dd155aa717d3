"""Giving objects other methods during one call, so that the model itself stays as it is."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

Patch = tuple[object, str, Callable]


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    undo = [(vars(owner), name, vars(owner).get(name), new) for owner, name, new in patches]
    for attributes, name, _, new in undo:
        attributes[name] = new
    try:
        yield
    finally:
        for attributes, name, old, _ in undo:
            if old is None:
                del attributes[name]
            else:
                attributes[name] = old
