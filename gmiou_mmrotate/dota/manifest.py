"""`split.json`: how a split folder was made, and whether it is whole."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import write_atomically

MANIFEST = "split.json"
FORMAT = 1


@dataclass
class Manifest:
    settings: dict[str, Any]
    complete: bool = False
    # By scene: what its tiles were cut from, how its bands were read, and why it was left out.
    sources: dict[str, str] = field(default_factory=dict)
    conversions: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def write(self, root: Path) -> None:
        content = {"format": FORMAT, **asdict(self)}
        write_atomically(root / MANIFEST, json.dumps(content, indent=1, sort_keys=True) + "\n")


def read_manifest(root: Path) -> Manifest | None:
    """None for a folder that we did not split."""
    path = root / MANIFEST
    if not path.is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
        if (version := content.pop("format")) != FORMAT:
            raise GmiouError(f"{path}: format {version} is not {FORMAT}: upgrade gmiou_mmrotate")
        return Manifest(**content)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise GmiouError(f"{path}: damaged: run gmiou split into an empty folder") from error
