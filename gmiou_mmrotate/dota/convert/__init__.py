"""Converting data sets between label formats. Each format is a module in `formats/`."""

from gmiou_mmrotate.dota.convert.conversion import ConvertSummary, convert

__all__ = ["ConvertSummary", "convert"]
