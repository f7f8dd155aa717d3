"""Objects that a tile shows a part of, but has no label for. Training ignores those parts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gmiou_mmrotate.dota.geometry.matching import match
from gmiou_mmrotate.dota.labels import Labels, find_labels, read_labels
from gmiou_mmrotate.dota.split.tile_labels import TRUNCATED, window_shares
from gmiou_mmrotate.dota.tiles import Window, parse_tile_name

_SAME_OBJECT = 0.5  # An IoU, since a tile's labels may have been corrected after the split.


def unlabelled_parts(tiles: Mapping[str, Labels], scene_labels: Path | None) -> dict[str, Labels]:
    """By tile name: the objects that the tile cuts and does not label, whole, in its coordinates.

    A scene's objects come from the folder `scene_labels`. MMRotate's splitter leaves none, and then
    they are those that the scene's other tiles label.
    """
    scenes: dict[str, dict[str, Window]] = defaultdict(dict)
    for name in tiles:
        if (tile := parse_tile_name(name)).size:
            scenes[tile.scene][name] = Window(tile.x, tile.y, tile.size)
    files = find_labels(scene_labels) if scene_labels else {}
    parts: dict[str, Labels] = {}
    for scene, windows in scenes.items():
        objects = read_labels(files[scene]) if scene in files else None
        found = _of_scene(objects, list(windows.values()), [tiles[name] for name in windows])
        parts.update(zip(windows, found, strict=True))
    return parts


def _of_scene(
    objects: Labels | None, windows: Sequence[Window], tiles: Sequence[Labels]
) -> list[Labels]:
    origins = np.array(windows, dtype=float)[:, None, :2]
    owners = np.repeat(np.arange(len(tiles)), [len(tile.names) for tile in tiles])
    labelled = np.concatenate([tile.polygons for tile in tiles]) + origins[owners]
    if objects is not None:
        polygons, names = objects.polygons, objects.names
    else:
        distinct = np.unique(labelled.round(2), axis=0, return_index=True)[1]
        every_name = [name for tile in tiles for name in tile.names]
        polygons, names = labelled[distinct], [every_name[row] for row in distinct]

    rows, places, _ = window_shares(polygons, windows)
    # An object that lies wholly in a tile and is not among its labels was removed on purpose.
    corners, sizes = polygons[rows] - origins[places], np.array(windows)[places, 2, None, None]
    cut = ((corners < 0) | (corners > sizes)).any((1, 2))
    rows, places = rows[cut], places[cut]
    missing = match(polygons[rows], places, labelled, owners, _SAME_OBJECT)[0] < 0
    rows, places = rows[missing], places[missing]
    groups = np.split(rows, np.searchsorted(places, np.arange(1, len(windows))))
    return [
        Labels(polygons[group] - origin, [names[i] for i in group], np.full(len(group), TRUNCATED))
        for origin, group in zip(origins, groups, strict=True)
    ]
