"""Cutting scenes and their labels into tiles."""

from gmiou_mmrotate.dota.split.splitter import SplitSummary, split_files, split_scenes
from gmiou_mmrotate.dota.split.tiling import Tiling

__all__ = ["SplitSummary", "Tiling", "split_files", "split_scenes"]
