"""Tables for the terminal."""

from collections.abc import Sequence


def table_lines(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """One line a row, with the first column flush left and the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        (indent + "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])).rstrip()
        for name, *cells in rows
    ]
