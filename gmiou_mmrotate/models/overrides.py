"""Finding out whether users have replaced a method, so that no shortcut passes it by."""

from collections.abc import Iterable


def overridden(instance: object, base: type, methods: Iterable[str]) -> str | None:
    """The first of these methods that `instance` does not take from `base`, as `Class.method`."""
    for name in methods:
        if name in vars(instance) or getattr(type(instance), name) is not getattr(base, name):
            return f"{type(instance).__name__}.{name}"
    return None
