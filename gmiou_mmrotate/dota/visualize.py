"""Pictures of labels and detections."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.files import write_atomically

# JPEG's usual half-size colour would wash out thin outlines.
_JPEG = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_SUBPIXEL_BITS = 4
_FAR = 1e7  # px: fixed-point coordinates must fit 32 bits


def write_jpeg(path: Path, picture: np.ndarray) -> None:
    write_atomically(path, cv2.imencode(".jpg", picture, _JPEG)[1].data)


def class_colour(class_id: int) -> tuple[int, int, int]:
    """A bright BGR colour. Steps of the golden ratio keep any number of hues apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + 0.618034 * class_id) % 1, 0.85, 1)
    return round(255 * blue), round(255 * green), round(255 * red)


def draw_polygons(
    image: np.ndarray, polygons: np.ndarray, class_ids: np.ndarray, classes: Sequence[str]
) -> np.ndarray:
    """A copy of a BGR image with (N, 4, 2) polygons outlined in the colours of their classes.

    A legend of the classes that occur is added as a strip below the image, so it hides nothing.
    """
    picture = image.copy()
    class_ids = np.asarray(class_ids)
    zoom = max(1.0, max(image.shape[:2]) / 1200)
    # OpenCV puts whole coordinates at the centres of pixels, labels at their corners.
    centred = np.clip(np.reshape(polygons, (-1, 4, 2)), -_FAR, _FAR) - 0.5
    corners = np.rint(centred * 2**_SUBPIXEL_BITS).astype(np.int32)
    thickness = 1 if max(image.shape[:2]) < 400 else min(round(2 * zoom**0.5), 4)
    entries = []
    for class_id in np.unique(class_ids).tolist():
        outlines, colour = list(corners[class_ids == class_id]), class_colour(class_id)
        cv2.polylines(picture, outlines, True, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        entries.append((f"{classes[class_id]} ({len(outlines)})", colour))
    return np.vstack([picture, _legend(entries, image.shape[1], zoom)])


def _legend(
    entries: Sequence[tuple[str, tuple[int, int, int]]], width: int, zoom: float
) -> np.ndarray:
    unit, scale, weight = round(6 * zoom), 0.5 * zoom, round(zoom)
    rows = [np.full((4 * unit, width, 3), 32, np.uint8)]
    x = unit
    for text, colour in entries:
        length = 3 * unit + cv2.getTextSize(text, _FONT, scale, weight)[0][0]
        if x > unit and x + length > width:
            rows.append(np.full_like(rows[0], 32))
            x = unit
        cv2.rectangle(rows[-1], (x, unit), (x + 2 * unit, 3 * unit), colour, cv2.FILLED)
        origin = (x + 3 * unit, 3 * unit)
        cv2.putText(rows[-1], text, origin, _FONT, scale, (255, 255, 255), weight, cv2.LINE_AA)
        x += length + 3 * unit
    return np.vstack(rows)
