"""The image reader that splitting, training and prediction share."""

from gmiou_mmrotate.dota.images.finding import find_images, is_image, passed_over
from gmiou_mmrotate.dota.images.reader import open_scene, read_image
from gmiou_mmrotate.dota.images.scene import Scene

__all__ = ["Scene", "find_images", "is_image", "open_scene", "passed_over", "read_image"]
