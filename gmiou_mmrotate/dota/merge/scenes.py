"""Placing the detections of tiles on their scenes, one for each object."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from gmiou_mmrotate.dota.detections import Detections, number_names
from gmiou_mmrotate.dota.geometry.matching import Shapes, polygon_nms
from gmiou_mmrotate.dota.merge.pieces import resolve_pieces
from gmiou_mmrotate.dota.other_detectors import place_image
from gmiou_mmrotate.dota.tiles import TileName

MERGE_IOU = 0.1


def _window(tile: TileName) -> tuple[float, float, float, float]:
    if tile.size is None:
        return -np.inf, -np.inf, np.inf, np.inf
    return tile.x, tile.y, tile.x + tile.size, tile.y + tile.size


def merge_tiles(
    detections: Detections,
    iou_threshold: float = MERGE_IOU,
    *,
    scenes: Container[str] = (),
    plain_nms: bool = False,
) -> Detections:
    """Move detections onto their scenes, and keep one for each object.

    Where tile names give the window's size, the pieces of an object that a tile's edge cuts become
    one box. Then NMS runs on each class of each scene. An image whose name is not a tile's is a
    whole scene.

    Args:
        scenes: Names known to be of whole scenes, even if they look like a tile's.
        plain_nms: Leave the pieces to NMS alone, as DOTA_devkit and MMRotate do.
    """
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    tiles = [place_image(name, scenes) for name in detections.images]
    rows = detections.image_ids
    names: dict[str, int] = {}
    scene_ids = number_names([tile.scene for tile in tiles], names)[rows]
    placing = np.array([(tile.x, tile.y, tile.scale) for tile in tiles]).reshape(-1, 1, 3)[rows]
    polygons = (detections.polygons + placing[..., :2]) / placing[..., 2:]
    placed = replace(detections, images=list(names), image_ids=scene_ids, polygons=polygons)

    _, first_rows, groups = np.unique(
        scene_ids * len(placed.classes) + placed.class_ids, return_index=True, return_inverse=True
    )
    shapes = Shapes(polygons, groups)
    whole, scores, spare = np.arange(len(placed)), placed.scores, None
    if not plain_nms and any(tile.size for tile in tiles):
        windows = np.array([_window(tile) for tile in tiles], dtype=float)[rows]
        whole, scores, spare = resolve_pieces(shapes, scores, windows, iou_threshold)
    ranking = whole[np.argsort(-scores[whole], kind="stable")]
    kept = polygon_nms(shapes, ranking, iou_threshold, spare)
    # Row order ranks equal scores, so it is DOTA_devkit's: a class's scenes as they first appear.
    kept = kept[np.argsort(first_rows[groups[kept]], kind="stable")]
    return replace(placed, scores=scores).select(kept)
