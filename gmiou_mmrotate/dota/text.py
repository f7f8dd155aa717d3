"""What label and detection files share: lines, numbers, names, and the limits on each."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError

MAX_LINE_LENGTH = 4096
MAX_NUMBER = 1e9
MAX_NAME_BYTES = 200  # With a prefix and a suffix it still fits a file name's 255.

CORNERS_FORMAT = " ".join(["%.9g"] * 8)  # Nine digits tell any two float32 values apart.
UNWRITABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")

_BLOCK_LENGTH = 1 << 20


def line_error(path: Path, line_number: int, cause: object) -> GmiouError:
    return GmiouError(f"{path}, line {line_number}: {cause}")


def _text_blocks(path: Path) -> Iterator[tuple[int, str]]:
    line_number = 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            while block := file.read(_BLOCK_LENGTH) + file.readline(MAX_LINE_LENGTH + 1):
                yield line_number, block
                line_number += block.count("\n")
                if len(block) - block.rfind("\n") > MAX_LINE_LENGTH + 1:
                    return  # An endless line: the caller refuses it, so read no more of it.
    except UnicodeDecodeError:
        raise GmiouError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def line_blocks(path: Path, max_lines: int) -> Iterator[tuple[int, list[str]]]:
    """A file's lines, about a megabyte at a time, each block with the number of its first."""
    # Counting first refuses a file that is too long without the time it takes to parse it.
    if path.stat().st_size > max_lines:
        for first, block in _text_blocks(path):
            if first + block.count("\n", 0, -1) > max_lines:
                raise GmiouError(f"{path} has more than the limit of {max_lines:,} lines")
    for first, block in _text_blocks(path):
        lines = block.split("\n")
        if max(map(len, lines)) > MAX_LINE_LENGTH:
            row = next(row for row, line in enumerate(lines) if len(line) > MAX_LINE_LENGTH)
            cause = f"longer than the limit of {MAX_LINE_LENGTH:,} characters"
            raise line_error(path, first + row, cause)
        yield first, lines


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def parse_numbers(fields: Sequence[str]) -> list[float]:
    """Raises ValueError, naming the first field that is not a finite number within the limit."""
    numbers = []
    for field in fields:
        try:
            number = float(field)
        except ValueError:
            hint = ": use a decimal point, and spaces between fields" if "," in field else ""
            raise ValueError(f"{field[:40]!r} is not a number{hint}") from None
        if not abs(number) <= MAX_NUMBER:
            raise ValueError(f"{field[:40]!r} is not a finite number within ±{MAX_NUMBER:,.0f}")
        numbers.append(number)
    return numbers


def check_file_name(name: str, what: str) -> str:
    """Return `name` if, as all or part of a file's name, it stays inside that file's folder."""
    if name in ("", ".", "..") or "/" in name or "\\" in name or UNWRITABLE.search(name):
        raise GmiouError(f"the {what} {name[:60]!r} cannot be part of a file name: rename it")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise GmiouError(f"the {what} {name[:60]!r} is over {MAX_NAME_BYTES} bytes: shorten it")
    return name


def some_of(names: Sequence[str], count: int = 3) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - count:,} more" if len(names) > count else ""
    return ", ".join(map(repr, names[:count])) + rest
