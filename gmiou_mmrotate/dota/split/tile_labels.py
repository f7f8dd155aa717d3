"""Sharing a scene's objects among its tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from gmiou_mmrotate.dota.geometry.polygons import areas, bounds, clip
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.dota.tiles import Window

TRUNCATED = 2
_ROUNDING = 1e-9


class TileLabels(NamedTuple):
    tiles: list[Labels]  # one for each window, in its coordinates
    oversized: int  # objects of which no window holds the least share
    outside: int  # objects that no window touches


def window_shares(
    polygons: np.ndarray, windows: Sequence[Window]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each object and window that meet, by window and then by object, and the share that it holds.

    What hangs over the edge of the scene is not cut by any window, and so does not count.
    """
    x, y, size = np.array(windows, dtype=float).T
    frames = np.stack([x, y, x + size, y + size], axis=1)
    tree = shapely.STRtree(shapely.box(*frames.T))
    pairs = tree.query(shapely.box(*bounds(polygons).T))
    objects, tiles = pairs[:, np.lexsort(pairs)]

    polygons = polygons[objects]
    held = areas(clip(polygons, frames[tiles]))
    covered = np.hstack([frames[:, :2].min(0), frames[:, 2:].max(0)])
    visible = areas(clip(polygons, np.broadcast_to(covered, (len(polygons), 4))))
    touching = held > _ROUNDING * areas(polygons)
    return objects[touching], tiles[touching], held[touching] / visible[touching]


def label_tiles(labels: Labels, windows: Sequence[Window], min_share: float = 0.7) -> TileLabels:
    """Give each object to every window that holds `min_share` of it, or else to the best one.

    Objects keep all four corners, and are marked truncated where a window cuts them.
    """
    objects, tiles, shares = window_shares(labels.polygons, windows)
    kept = shares >= min_share - _ROUNDING
    ranked = np.lexsort((tiles, -shares, objects))
    best = ranked[np.unique(objects[ranked], return_index=True)[1]]
    oversized = int((~kept[best]).sum())
    kept[best] = True

    pairs = np.flatnonzero(kept)
    difficulty = np.where(shares < 1 - _ROUNDING, TRUNCATED, labels.difficulty[objects])
    groups = np.split(pairs, np.searchsorted(tiles[pairs], np.arange(1, len(windows))))
    tile_labels = [
        Labels(
            labels.polygons[objects[group]] - (window.x, window.y),
            [labels.names[row] for row in objects[group].tolist()],
            difficulty[group],
        )
        for window, group in zip(windows, groups, strict=True)
    ]
    return TileLabels(tile_labels, oversized, len(labels.names) - len(best))
