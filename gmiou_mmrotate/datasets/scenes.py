"""A folder's whole scenes: holding some out for validation, and knowing them again."""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from gmiou_mmrotate.dota.folders import DataFolder
from gmiou_mmrotate.dota.labels import read_labels
from gmiou_mmrotate.dota.tiles import parse_tile_name

LEAST_SCENES = 5
_SHARE = 0.1
_MOST_SCENES = 100  # so that validation stays quick
_MOST_SHARE_FOR_CLASSES = 0.25
_SAMPLED_BYTES = 4096


def scene_of(folder: DataFolder, image: str) -> str:
    return parse_tile_name(image).scene if folder.tile_sizes else image


def scene_names(folder: DataFolder) -> set[str]:
    return {scene_of(folder, image) for image in folder.images}


def only_scenes(folder: DataFolder, scenes: Collection[str]) -> DataFolder:
    wanted = set(scenes)
    images, labels = (
        {name: path for name, path in files.items() if scene_of(folder, name) in wanted}
        for files in (folder.images, folder.labels)
    )
    failed = [scene for scene in folder.failed if scene in wanted]
    return replace(folder, images=images, labels=labels, failed=failed)


def classes_by_scene(folder: DataFolder) -> dict[str, set[str]]:
    """The classes of which each scene has an object that counts in a score."""
    found: dict[str, set[str]] = {}
    for image, path in folder.labels.items():
        labels = read_labels(path)
        names = zip(labels.names, labels.difficulty, strict=True)
        counted = (name.casefold() for name, difficulty in names if not difficulty)
        found.setdefault(scene_of(folder, image), set()).update(counted)
    return found


def hold_out(classes: Mapping[str, set[str]]) -> list[str]:
    """Scenes to validate on, given each one's classes. Empty if none with an object can be spared.

    They are drawn in the order of their names' hashes, so a few new scenes change few of them.
    """
    if len(classes) < LEAST_SCENES:
        return []
    order = sorted(classes, key=lambda scene: hashlib.sha256(os.fsencode(scene)).digest())
    in_training = Counter(name for names in classes.values() for name in names)
    chosen: set[str] = set()

    def can_go(scene: str) -> bool:
        return scene not in chosen and all(in_training[name] > 1 for name in classes[scene])

    def take(scene: str) -> None:
        chosen.add(scene)
        in_training.subtract(classes[scene])

    for name in sorted(in_training, key=lambda name: (in_training[name], name)):
        room = len(chosen) + 1 <= _MOST_SHARE_FOR_CLASSES * len(order) or not chosen
        if room and not any(name in classes[scene] for scene in chosen):
            candidates = (scene for scene in order if name in classes[scene] and can_go(scene))
            if first := next(candidates, None):
                take(first)
    if not chosen:
        return []
    for scene in filter(can_go, order):
        if len(chosen) >= min(round(_SHARE * len(order)), _MOST_SCENES):
            break
        take(scene)
    return sorted(chosen)


def fingerprint(image: Path) -> str:
    """Tells a file from others of its name, wherever it is moved, and reads little of it."""
    size = image.stat().st_size
    with image.open("rb") as file:
        file.seek(max(size - _SAMPLED_BYTES, 0) // 2)
        sample = file.read(_SAMPLED_BYTES)
    return hashlib.sha256(os.fsencode(f"{image.name}/{size}/") + sample).hexdigest()[:16]


def scenes_among(folder: DataFolder, fingerprints: Collection[str]) -> set[str]:
    """The scenes of which an image has one of these fingerprints."""
    known = set(fingerprints)
    images = folder.images.items() if known else ()
    return {scene_of(folder, name) for name, path in images if fingerprint(path) in known}
