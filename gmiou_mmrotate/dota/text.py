"""What label and detection files share: lines, numbers, names, and the limits on each."""

import re
from collections.abc import Sequence
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError

MAX_LINE_LENGTH = 4096
MAX_NUMBER = 1e9
MAX_NAME_BYTES = 200  # With a prefix and a suffix it still fits a file name's 255.

CORNERS_FORMAT = " ".join(["%.9g"] * 8)  # Nine digits tell any two float32 values apart.
UNWRITABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")

_MEAN_LINE_BYTES = 150


def line_error(path: Path, line_number: int, cause: object) -> GmiouError:
    kind = type(cause) if isinstance(cause, GmiouError) else GmiouError
    return kind(f"{path}, line {line_number}: {cause}")


def read_lines(path: Path, max_lines: int) -> list[str]:
    """A UTF-8 file's lines, without their ends or a BOM."""
    if path.stat().st_size > (max_bytes := max_lines * _MEAN_LINE_BYTES):
        raise GmiouError(f"{path} is over the limit of {max_bytes:,} bytes")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise GmiouError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if content.count("\n", 0, -1) >= max_lines:
        raise GmiouError(f"{path} has more than the limit of {max_lines:,} lines")
    lines = content.split("\n")
    if len(longest := max(lines, key=len)) > MAX_LINE_LENGTH:
        cause = f"longer than the limit of {MAX_LINE_LENGTH:,} characters"
        raise line_error(path, lines.index(longest) + 1, cause)
    return lines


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
