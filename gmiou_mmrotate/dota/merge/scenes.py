"""Placing the detections of tiles on their scenes, one for each object."""

from dataclasses import replace

import numpy as np

from gmiou_mmrotate.dota.detections import Detections, number_names
from gmiou_mmrotate.dota.geometry.matching import Shapes, polygon_nms
from gmiou_mmrotate.dota.merge.pieces import resolve_pieces
from gmiou_mmrotate.dota.tiles import TileName, parse_tile_name

MERGE_IOU = 0.1


def _window(tile: TileName) -> tuple[float, float, float, float]:
    if tile.size is None:
        return -np.inf, -np.inf, np.inf, np.inf
    return tile.x, tile.y, tile.x + tile.size, tile.y + tile.size


def merge_tiles(detections: Detections, iou_threshold: float = MERGE_IOU) -> Detections:
    """Move detections onto their scenes, and keep one for each object.

    Where tile names give the window's size, a piece cut by a tile's edge gives way to the whole
    from another tile. Then NMS runs on each class of each scene. An image whose name is not a
    tile's is a whole scene.
    """
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    tiles = [parse_tile_name(name) for name in detections.images]
    rows = detections.image_ids
    scenes: dict[str, int] = {}
    scene_ids = number_names([tile.scene for tile in tiles], scenes)[rows]
    placing = np.array([(tile.x, tile.y, tile.scale) for tile in tiles]).reshape(-1, 1, 3)[rows]
    polygons = (detections.polygons + placing[..., :2]) / placing[..., 2:]
    placed = replace(detections, images=list(scenes), image_ids=scene_ids, polygons=polygons)

    _, first_rows, groups = np.unique(
        scene_ids * len(placed.classes) + placed.class_ids, return_index=True, return_inverse=True
    )
    shapes = Shapes(polygons, groups)
    whole, scores, spare = np.arange(len(placed)), placed.scores, None
    if any(tile.size for tile in tiles):
        windows = np.array([_window(tile) for tile in tiles], dtype=float)[rows]
        whole, scores, spare = resolve_pieces(shapes, scores, windows, iou_threshold)
    ranking = whole[np.argsort(-scores[whole], kind="stable")]
    kept = polygon_nms(shapes, ranking, iou_threshold, spare)
    # Row order ranks equal scores, so it is DOTA_devkit's: a class's scenes as they first appear.
    kept = kept[np.argsort(first_rows[groups[kept]], kind="stable")]
    return replace(placed, scores=scores).select(kept)
