"""The output folder of a split: what may be kept from an earlier run, and what is refused."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gmiou_mmrotate.dota.folders import IMAGES, SCENE_LABELS, TILE_LABELS
from gmiou_mmrotate.dota.labels import read_labels
from gmiou_mmrotate.dota.manifest import MANIFEST, Manifest, read_manifest
from gmiou_mmrotate.dota.text import check_file_name, some_of
from gmiou_mmrotate.dota.tiles import parse_tile_name
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import PARTIAL_SUFFIX, write_atomically
from gmiou_mmrotate.outputs import spare_inputs

_FOLDERS = (IMAGES, TILE_LABELS, SCENE_LABELS)
_WAY_OUT = "choose another output folder, or delete this one"


def _files_by_scene(out: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for name in _FOLDERS:
        for path in (out / name).glob("[!.]*"):
            scene = path.stem if name == SCENE_LABELS else parse_tile_name(path.stem).scene
            files.setdefault(scene, []).append(path)
    return files


def _remove_scenes(out: Path, scenes: Collection[str]) -> None:
    files = _files_by_scene(out) if scenes else {}
    for scene in scenes:
        for path in files.get(scene, []):
            path.unlink()


def _check_earlier_run(
    out: Path, settings: Mapping[str, Any], scenes: Collection[str]
) -> Manifest | None:
    """The manifest of the tiles that are there already, if this run may add to them."""
    if not (present := _files_by_scene(out)):
        return None
    if (earlier := read_manifest(out)) is None:
        example = next(iter(present.values()))[0]
        raise GmiouError(f"{example} was not made by gmiou split: choose another output folder")
    differences = [
        f"{name} {earlier.settings.get(name)}, not {value}"
        for name, value in settings.items()
        if earlier.settings.get(name) != value
    ]
    if differences:
        raise GmiouError(f"{out} holds tiles made with {'; '.join(differences)}: {_WAY_OUT}")
    if others := sorted(present.keys() - earlier.failed.keys() - (earlier.sources.keys() & scenes)):
        raise GmiouError(f"{out} holds tiles of other scenes ({some_of(others)}): {_WAY_OUT}")
    return earlier


def begin(
    out: Path, settings: Mapping[str, Any], sources: dict[str, str], inputs: Collection[Path]
) -> Manifest:
    """Mark the folder unfinished. Every tile left in it is then one that need not be made again."""
    spare_inputs(inputs, [out / name for name in _FOLDERS])
    manifest = Manifest(json.loads(json.dumps(settings)), sources=sources)
    if earlier := _check_earlier_run(out, manifest.settings, sources):
        # Stale tiles go before their new source is recorded, in case this run is killed too.
        earlier.complete = False
        earlier.write(out)
        changed = [name for name in sources if sources[name] != earlier.sources.get(name)]
        _remove_scenes(out, {*changed, *earlier.failed})
    manifest.write(out)
    for pattern in (f".{MANIFEST}.", *(f"{name}/." for name in _FOLDERS)):
        for path in out.glob(f"{pattern}*{PARTIAL_SUFFIX}"):
            path.unlink()
    return manifest


def finish(out: Path, manifest: Manifest, labels: Mapping[str, Path]) -> None:
    """Of a scene that failed, only its labels stay, so that scoring counts its objects missed."""
    _remove_scenes(out, manifest.failed)
    for name in manifest.failed.keys() & labels.keys():
        try:
            read_labels(labels[check_file_name(name, "image")])
        except (GmiouError, OSError):
            continue
        write_atomically(out / SCENE_LABELS / f"{name}.txt", labels[name].read_bytes())
    manifest.complete = True
    manifest.write(out)
