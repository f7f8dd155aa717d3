"""The zip that DOTA's evaluation server takes for Task 1."""

from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from gmiou_mmrotate.dota import text
from gmiou_mmrotate.dota.detections import Detections, format_detections
from gmiou_mmrotate.dota.labels import DOTA_CLASSES, DOTA_V2_CLASSES, DOTA_V15_CLASSES
from gmiou_mmrotate.dota.merge import merge_tiles
from gmiou_mmrotate.dota.tiles import is_tile
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import atomic_path


def _server_classes(classes: list[str]) -> tuple[str, ...]:
    """The classes of the first DOTA version that has all of `classes`. Other sets add none."""
    versions = (DOTA_CLASSES, DOTA_V15_CLASSES, DOTA_V2_CLASSES)
    return next((version for version in versions if set(classes) <= set(version)), ())


def write_submission(detections: Detections, zip_path: Path | str) -> None:
    """Write one `Task1_<class>.txt` a class at the zip's root. Tiles are merged first."""
    if any(map(is_tile, detections.images)):
        detections = merge_tiles(detections)
    if refused := [name for name in detections.images if is_tile(name) or len(name.split()) > 1]:
        raise GmiouError(
            f"DOTA's server cannot read the scene name {text.some_of(refused)}: "
            "a submission needs names like P0006, with no space"
        )
    # The server opens a file for every class, even one that was never detected.
    every_class = Detections.empty(_server_classes(detections.classes))
    files = format_detections(Detections.concatenate([every_class, detections]))
    with atomic_path(Path(zip_path)) as aside, ZipFile(aside, "w", ZIP_DEFLATED) as archive:
        for name, pieces in files.items():
            archive.writestr(name, b"".join(pieces))
