"""The folder that `gmiou predict` writes, and that later runs of the same model add to."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gmiou_mmrotate.dota.detections import (
    Detections,
    class_files,
    format_detections,
    read_detections,
    write_detections,
)
from gmiou_mmrotate.dota.geo import read_georeference
from gmiou_mmrotate.dota.text import check_file_name
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.inference import writers
from gmiou_mmrotate.inference.geopackage import GeoPackage
from gmiou_mmrotate.inference.sources import name_images
from gmiou_mmrotate.inference.tiler import Prediction
from gmiou_mmrotate.inference.writers import ImageFiles, Record, files_of
from gmiou_mmrotate.outputs import Stage, spare_inputs

# A kill loses the work since the last save. Each rewrites the text files, so slow ones are spaced.
_SAVE_SECONDS = 60
_WORK_PER_SAVE = 20


class PredictionFolder:
    """An image's own files, and `Task1_<class>.txt` with the detections of every JSON file.

    Args:
        settings: The model and the options that decide the detections, as JSON would read back.
            Earlier results are kept in place only if they were made with these and `classes`.
        draw_score: The least score in pictures, layers and labels.
        labels: Whether to write the images and their detections as a DOTA folder too.
        geopackage: Whether to begin one. A folder's own is kept up to date in any case.
    """

    def __init__(
        self,
        stage: Stage,
        classes: Sequence[str],
        settings: dict[str, Any],
        draw_score: float,
        *,
        labels: bool = False,
        geopackage: bool = False,
    ) -> None:
        self._labels, self._needs_a_map = labels, geopackage
        self._geopackage = GeoPackage(stage) if geopackage or GeoPackage.is_in(stage.out) else None
        self._stage, self._settings, self._draw_score = stage, settings, draw_score
        self._nothing = Detections.empty(classes)
        self._text_files = list(map(Path, format_detections(self._nothing)))
        self._written: deque[tuple[str, Detections]] = deque()
        self._due = time.monotonic() + _SAVE_SECONDS
        self._sources: dict[str, Path] = {}
        self.saved: dict[str, Detections] = {}  # by this run

        files = sorted(filter(Path.is_file, (stage.out / "json").glob("*.json")))
        records = {path.stem: record for path in files if (record := writers.read_json(path))}
        earlier = self._continued(records)
        self._earlier, self._records = earlier or {}, records if earlier else {}
        self._foreign: list[Path] = []
        if earlier is None:
            names = [Path(path.name) for path in class_files(stage.out)]
            names += [file for name in records for file in files_of(name, records[name].path)]
            self._foreign = stage.displaced(names)

    def _continued(self, records: dict[str, Record]) -> dict[str, Detections] | None:
        """The folder's detections by image, or None if this run's cannot join them."""
        out, classes = self._stage.out, self._nothing.classes
        for record in records.values():
            if record.settings not in (None, self._settings):
                return None
            if record.detections.classes != classes:
                return None
        if not (files := {Path(path.name) for path in class_files(out)}) <= set(self._text_files):
            return None
        try:
            text = read_detections(out) if files else self._nothing
        except GmiouError:
            return None
        if not set(text.images) <= records.keys():
            return None
        # The text has more digits than the JSON, so an image's rows are taken from it if it can.
        found = {name: record.detections for name, record in records.items()}
        order = text.image_ids.argsort(kind="stable")
        ends = np.bincount(text.image_ids).cumsum()
        for name, rows in zip(text.images, np.split(order, ends), strict=False):
            if sorted(text.scores[rows].tolist()) != sorted(found[name].scores.tolist()):
                return None
            found[name] = replace(text.select(rows), images=[name], image_ids=0 * rows)
        return found

    def admit(self, images: list[Path], checkpoint: Path) -> dict[str, Path]:
        """Name this run's images, unless saving their results would harm an input."""
        named = name_images(images, {name: record.path for name, record in self._records.items()})
        self._sources = named
        if self._needs_a_map and not any(map(_is_georeferenced, images)):
            raise GmiouError("a GeoPackage needs a georeferenced image, and none of these is one")
        names = [file for name in named for file in files_of(name, named[name])]
        outputs = (self._stage.out / name for name in (*names, *self._text_files, *self._foreign))
        spare_inputs([checkpoint, *images], outputs)
        return named

    def write(self, prediction: Prediction, source: Path) -> list[str]:
        """Put an image's files on the stage, from any thread. Returns what to tell the user."""
        check_file_name(prediction.name, "image name")
        format_detections(prediction.detections)  # refuses a name that DOTA's text cannot hold
        picture, geojson, _, record = (self._stage.path / f for f in ImageFiles.of(prediction.name))
        writers.write_json(record, prediction, source, self._settings)
        found = prediction.detections
        shown = replace(prediction, detections=found.select(found.scores >= self._draw_score))
        writers.write_picture(picture, shown)
        if self._labels:
            writers.write_labels(self._stage.path, shown, source)
        try:
            return writers.write_geojson(geojson, shown, source)
        finally:  # A fault in the georeference costs only the GeoJSON.
            self._written.append((prediction.name, prediction.detections))

    def save_if_due(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self.save()
            end = time.monotonic()
            self._due = end + max(_SAVE_SECONDS, _WORK_PER_SAVE * (end - start))

    def save(self) -> None:
        """Move the images that are written into the folder, along with new text files."""
        if not (new := dict(list(self._written))):
            return
        stage, ours = self._stage, self.saved | new
        everything = self._earlier | {name: ours[name] for name in self._sources if name in ours}
        write_detections(Detections.concatenate([self._nothing, *everything.values()]), stage.path)
        groups = [files_of(name, self._sources[name]) for name in new]
        names = [*(file for files in groups for file in files), *self._text_files]
        earlier = [*self._foreign, *(file for files in groups for file in stage.displaced(files))]
        if package := self._geopackage:
            homes = {name: stage.path if name in new else stage.out for name in everything}
            package.write(home / ImageFiles.of(name).geojson for name, home in homes.items())
            names += package.files
            earlier += package.displaced(continued=not self._foreign)
        stage.publish(names, earlier)
        self.saved, self._foreign = ours, []
        for _ in new:
            self._written.popleft()

    def notes(self) -> list[str]:
        """What became of the results that the folder had before."""
        kept = [record for name, record in self._records.items() if name not in self.saved]
        notes = [f"The folder also has {len(kept):,} image(s) from earlier runs"] * bool(kept)
        if unknown := sum(record.settings is None for record in kept):
            notes.append(f"The files of {unknown:,} of them do not say which model made them")
        return notes + (self._geopackage.notes if self._geopackage else []) + self._stage.notes()


def _is_georeferenced(image: Path) -> bool:
    try:
        return read_georeference(image) is not None
    except GmiouError:
        return True  # Its fault is told when its turn comes.
