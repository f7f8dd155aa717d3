"""What `gmiou check` finds out about a data set, as plain data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from gmiou_mmrotate.check.anchors import Assignment
from gmiou_mmrotate.check.folders import Contents, read_contents, shared_images, shared_scenes
from gmiou_mmrotate.check.input_size import choose_size, try_sizes
from gmiou_mmrotate.datasets.sizing import ObjectSizes
from gmiou_mmrotate.dota.framing import nearest, refuse_to_shrink
from gmiou_mmrotate.dota.geometry.polygons import bounds, least_rectangles
from gmiou_mmrotate.dota.labels import classes_of
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.errors import GmiouError

FORMAT = 2
PERCENTILES = (0, 5, 50, 95, 100)
_SPREADS = "long_side", "short_side", "aspect_ratio", "anchors"
_SHARES = "poorly_matched", "unmatched"
_WORRYING_SHARE = 0.25
_WINDOWS_JUDGED_AS = 1024  # px: random windows have no fixed edges, so the fewer the better


class DataCheck:
    """Reads the folders as `gmiou train` would with `cfg`.

    `report` has `faults`, which would stop the training, and `warnings`, which would not.
    """

    def __init__(self, train: Path, held_out: Path | None, cfg: Config) -> None:
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self._size = config.input_size(cfg)
        # Built first, so that an unfit config is refused before any data is read.
        self._assignment = Assignment(cfg.model, self._size)
        self.train = read_contents(train)
        self.classes = classes_of(sample.labels for sample in self.train.samples)
        self._scale = 1.0 if config.window_datasets(cfg) else None
        advice = self._fit_sizes(cfg) if self.classes else {}
        subsets = {"train": self.train}
        if held_out:
            subsets["val"] = read_contents(held_out, self.classes or None)
        splits = {name: self._describe(contents) for name, contents in subsets.items()}
        self._judge_training(splits["train"])
        shared = self._judge_held_out(subsets["val"], splits["val"]) if held_out else {}
        if not held_out:
            self.warnings.append(
                "there is no val/: training will hold out scenes of train, if it can"
            )
        self.report = {
            "format": FORMAT,
            "input_size": self._size,
            **advice,
            "assigner": self._assignment.name,
            "anchor_fits_if": self._assignment.rule,
            "classes": list(self.classes),
            "splits": splits,
            **shared,
            "faults": self.faults,
            "warnings": self.warnings,
        }

    def _fit_sizes(self, cfg: Config) -> dict[str, Any]:
        """Suggest a size, and settle random windows' scale and levels as training will."""
        labels, sides = zip(*((s.labels, s.long_side) for s in self.train.samples), strict=True)
        objects = ObjectSizes(labels, sides, self.classes)
        if not self._scale:
            shares = try_sizes(cfg.model, self.train.samples, objects)
            return {"suggested_size": choose_size(shares), "sizes_tried": shares}
        framing, chosen = config.settle_windows(cfg, objects)
        self._size, self._scale = framing.input_size, config.window_datasets(cfg)[0]["scale"]
        self._assignment = Assignment(cfg.model, _WINDOWS_JUDGED_AS)
        return {"suggested_size": objects.input_size(self._scale), "chosen": chosen}

    def _describe(self, contents: Contents) -> dict[str, Any]:
        self.faults += contents.faults
        samples = contents.samples
        degenerate = {s.path.name: s.labels.dropped for s in samples if s.labels.dropped}
        outside = {
            s.path.name: int(count)
            for s in samples
            if (count := _outside(s.labels.polygons, s.width, s.height))
        }
        notes = contents.folder.warnings()
        for kind, counts in (("with no area", degenerate), ("outside their image", outside)):
            if counts:
                notes.append(f"{sum(counts.values()):,} box(es) {kind}, in {some_of([*counts])}")
        self.warnings += [f"{contents.root}: {note}" for note in notes]

        measures = self._measure(contents)
        names = np.array([name.casefold() for s in samples for name in s.labels.names], str)
        return {
            "folder": str(contents.root),
            "images": len(samples),
            "empty_images": sum(not s.labels.names for s in samples),
            "image_side": _spread(np.array([s.long_side for s in samples])),
            "unpaired": [str(path) for path in contents.folder.unpaired],
            "degenerate": degenerate,
            "outside": outside,
            **self._summary(measures),
            "per_class": {
                name: self._summary({k: v[names == name.casefold()] for k, v in measures.items()})
                for name in self.classes
            },
        }

    def _measure(self, contents: Contents) -> dict[str, np.ndarray]:
        """A value for each object, with sizes as the network sees them."""
        samples, size = contents.samples, self._size
        scales = [self._scale or size / sample.long_side for sample in samples]
        if samples and not self._scale:
            longest = max(samples, key=lambda sample: sample.long_side)
            try:
                if tile_sizes := contents.folder.tile_sizes:
                    refuse_to_shrink(contents.root, nearest(tile_sizes, size), size, tiled=True)
                else:
                    refuse_to_shrink(longest.path, longest.long_side, size, tiled=False)
            except GmiouError as error:
                self.faults.append(str(error))
                scales = [1.0] * len(samples)  # as they will be once split
        scaled = [s.labels.polygons * scale for s, scale in zip(samples, scales, strict=True)]
        polygons = np.concatenate([np.zeros((0, 4, 2)), *scaled])
        short, long = np.sort(least_rectangles(polygons)[:, 2:4]).T
        anchors, fitting = self._assignment.count(scaled)
        return {
            "difficulty": np.concatenate([[], *(s.labels.difficulty for s in samples)]),
            "long_side": long,
            "short_side": short,
            "aspect_ratio": long / np.maximum(short, 1e-3),
            "anchors": anchors,
            "poorly_matched": fitting == 0,
            "unmatched": anchors == 0,
        }

    def _summary(self, measures: dict[str, np.ndarray]) -> dict[str, Any]:
        count = len(measures["difficulty"])
        return {
            "objects": count,
            "difficult": int((measures["difficulty"] > 0).sum()),
            **{key: _spread(measures[key]) for key in _SPREADS},
            **{key: float(measures[key].mean()) if count else None for key in _SHARES},
        }

    def _judge_training(self, split: dict[str, Any]) -> None:
        if not split["objects"] and not self.train.faults:
            self.faults.append(f"{self.train.root} has no labelled object to train on")
        if (share := split["poorly_matched"] or 0) > _WORRYING_SHARE:
            setting = "a larger train_dataloader.dataset.scale" if self._scale else "another --size"
            self.warnings.append(
                f"{share:.0%} of the training objects have no anchor that fits: try {setting}, "
                "or other anchors"
            )

    def _judge_held_out(self, held_out: Contents, split: dict[str, Any]) -> dict[str, Any]:
        root, folder = held_out.root, held_out.folder
        if not folder.labels:
            self.faults.append(f"{root} has no labels to validate on: pass --val-data DIR")
        elif absent := [name for name, row in split["per_class"].items() if not row["objects"]]:
            self.warnings.append(f"{root} has no object, and so no score, for {some_of(absent)}")
        if folder.labels and not folder.scene_labels:
            self.warnings.append(f"{root} lacks its scenes' labels: train with --labels DIR")
        images = shared_images(self.train, held_out)
        scenes = shared_scenes(self.train, held_out)
        if images:
            self.warnings.append(
                f"{len(images):,} image(s) are in both train and val, which flatters the score, "
                f"such as {images[0][0]} and {images[0][1]}"
            )
        if scenes:
            self.warnings.append(
                f"train and val both have tiles of {len(scenes):,} scene name(s): {some_of(scenes)}"
            )
        return {"shared_images": [list(map(str, pair)) for pair in images], "shared_scenes": scenes}


def _outside(polygons: np.ndarray, width: int, height: int) -> int:
    left, top, right, bottom = bounds(polygons).T
    return ((right <= 0) | (bottom <= 0) | (left >= width) | (top >= height)).sum()


def _spread(values: np.ndarray) -> Sequence[float] | None:
    return (
        np.percentile(values.astype(float), PERCENTILES).round(2).tolist() if len(values) else None
    )
