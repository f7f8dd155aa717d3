"""The zip that DOTA's evaluation server takes for Task 1."""

import re
from collections.abc import Container
from difflib import get_close_matches
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.detections import Detections, format_detections
from gmiou_mmrotate.dota.labels import DOTA_CLASSES, DOTA_V2_CLASSES, DOTA_V15_CLASSES
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.other_detectors import (
    drop_suffixes,
    has_tiles,
    refuse_fractions,
    spell_classes,
)
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import atomic_path

_MISSPELT = 0.85  # difflib's likeness: "harbour" to "harbor" has more, "airplane" to "plane" less.


def _with_server_classes(detections: Detections) -> Detections:
    """Spell the classes as DOTA does, and add the rest of their version.

    The server opens a file for every class, even one that was never detected. Classes that are not
    DOTA's stay as they are.
    """
    spelled = spell_classes(detections, DOTA_V2_CLASSES)
    for version in DOTA_CLASSES, DOTA_V15_CLASSES, DOTA_V2_CLASSES:
        if set(spelled.classes) <= set(version):
            return Detections.concatenate([Detections.empty(version), spelled])
    others = [name for name in spelled.classes if name not in DOTA_V2_CLASSES]
    meant = [get_close_matches(name.casefold(), DOTA_V2_CLASSES, 1, _MISSPELT) for name in others]
    if all(meant) and len(others) < len(spelled.classes):
        raise GmiouError(f"DOTA has no class {others[0]!r}: rename it to {meant[0][0]!r}")
    return detections


def write_submission(
    detections: Detections, zip_path: Path | str, *, scenes: Container[str] = ()
) -> None:
    """Write one `Task1_<class>.txt` a class at the zip's root. Tiles are merged first.

    Args:
        scenes: Names known to be of whole scenes, even if they look like a tile's.
    """
    refuse_fractions(detections)
    if has_tiles(detections, scenes):
        detections = merge_tiles(detections, scenes=scenes)
    detections = drop_suffixes(detections)
    if refused := [name for name in detections.images if re.search(r"[\s/\\]", name)]:
        raise GmiouError(
            f"DOTA's server cannot read the scene name {text.some_of(refused)}: "
            "a submission needs names like P0006, with no space and no folder"
        )
    files = format_detections(_with_server_classes(detections))
    with atomic_path(Path(zip_path)) as aside, ZipFile(aside, "w", ZIP_DEFLATED) as archive:
        for name, pieces in files.items():
            archive.writestr(name, b"".join(pieces))
