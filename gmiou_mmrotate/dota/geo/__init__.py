"""Images and boxes on the map."""

from gmiou_mmrotate.dota.geo.geojson import to_geojson
from gmiou_mmrotate.dota.geo.reference import Georeference, read_georeference

__all__ = ["Georeference", "read_georeference", "to_geojson"]
