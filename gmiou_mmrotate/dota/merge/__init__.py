"""From detections on tiles to detections on whole scenes."""

from gmiou_mmrotate.dota.merge.scenes import MERGE_IOU, merge_tiles

__all__ = ["MERGE_IOU", "merge_tiles"]
