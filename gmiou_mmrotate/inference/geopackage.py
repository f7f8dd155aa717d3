"""One GeoPackage with the features of all a prediction folder's GeoJSON files."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gmiou_mmrotate.dota.geo.layers import import_pyogrio, write_geopackage
from gmiou_mmrotate.files import crc32
from gmiou_mmrotate.inference.writers import read_geojson
from gmiou_mmrotate.outputs import Stage

NAME = Path("detections.gpkg")
# People correct layers in place, so the file is replaced only while it is as we wrote it.
_CHECKSUM = Path(f".{NAME}.crc32")
_JOURNALS = [Path(f"{NAME}{ending}") for ending in ("-wal", "-shm", "-journal")]


class GeoPackage:
    files = (NAME, _CHECKSUM)

    def __init__(self, stage: Stage) -> None:
        import_pyogrio()
        self._stage = stage
        self.notes: list[str] = []

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / NAME).is_file() and (folder / _CHECKSUM).is_file()

    def write(self, geojson_files: Iterable[Path]) -> None:
        """Put it on the stage, unless there are no features' files to make it of."""
        by_crs: dict[str, list[dict[str, Any]]] = defaultdict(list)
        others = 0
        for path in filter(Path.is_file, geojson_files):
            if content := read_geojson(path):
                by_crs[content[0]] += content[1]
            others += not content
        (path := self._stage.path / NAME).unlink(missing_ok=True)
        self.notes = []
        if layers := write_geopackage(path, by_crs):
            (self._stage.path / _CHECKSUM).write_text(crc32(path))
        if len(layers) > 1:
            self.notes.append(f"{NAME} has a layer for each CRS: {', '.join(layers)}")
        if others:
            self.notes.append(
                f"{NAME} lacks {others:,} image(s) whose GeoJSON is older or edited: run them again"
            )

    def displaced(self, *, continued: bool) -> list[Path]:
        """The folder's files that the new one may not simply replace."""
        out = self._stage.out
        present = [name for name in (NAME, *_JOURNALS) if (out / name).exists()]
        ours = self.is_in(out) and (out / _CHECKSUM).read_bytes() == crc32(out / NAME).encode()
        renewed = continued and (self._stage.path / NAME).exists()
        return [] if ours and renewed and present == [NAME] else present
