"""YOLO-OBB, as Ultralytics lays it out and as CVAT and Roboflow export it."""

from gmiou_mmrotate.dota.convert.formats.yolo.reading import find, recognises
from gmiou_mmrotate.dota.convert.formats.yolo.writing import write

__all__ = ["find", "recognises", "write"]
