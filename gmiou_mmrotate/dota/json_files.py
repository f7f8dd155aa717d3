"""JSON files that other programs wrote."""

import json
import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gmiou_mmrotate.errors import GmiouError

MAX_JSON_BYTES = 500_000_000


def json_files(files: Iterable[Path]) -> list[Path]:
    return [path for path in files if path.suffix.lower() == ".json"]


def mentions(path: Path, *keys: str) -> bool:
    """Tells a format without parsing the file, so that a broken one still gets its own message."""
    if not (path.is_file() and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(f'"{key}"'.encode()) >= 0 for key in keys)


def read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise GmiouError(f"{path} is over the limit of {MAX_JSON_BYTES:,} bytes")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise GmiouError(f"{path}: {error}: it must be valid JSON in UTF-8") from None
