"""The options that functions and registered losses share, and their checks."""

from collections.abc import Iterable, Sequence


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def check_known(name: str, options: Iterable[str], known: Sequence[str]) -> None:
    for option in options:
        if option not in known:
            raise ValueError(f"{name} has no option {option}; it has {', '.join(known)}")


def check_positive(name: str, value: float) -> None:
    if not value > 0:
        raise ValueError(f"{name} must be greater than 0; got {value!r}")


def check_count(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}; got {value!r}")


def check_gmiou(beta: float, variant: str) -> None:
    if not 0 < beta < 1:
        raise ValueError(f"beta must lie between 0 and 1; got {beta!r}")
    check_choice("variant", variant, ("paper", "mixture", "centred"))


def check_penalty(penalty: str | None) -> None:
    check_choice("penalty", penalty, (None, "giou", "diou", "ciou", "eiou"))


def check_pixels(pixels: int) -> None:
    check_count("pixels", pixels, 2, 256)
