"""Pictures of labels and detections."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.files import write_atomically

Colour = tuple[int, int, int]  # BGR

# JPEG's usual half-size colour would wash out thin outlines.
_JPEG = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_TAG_SCALE = 0.45
_SUBPIXEL_BITS = 4
_FAR = 1e7  # px: fixed-point coordinates must fit 32 bits


def write_jpeg(path: Path, picture: np.ndarray) -> None:
    write_atomically(path, cv2.imencode(".jpg", picture, _JPEG)[1].data)


def class_colour(class_id: int) -> Colour:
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
    class_ids, polygons = np.asarray(class_ids), np.reshape(polygons, (-1, 4, 2))
    zoom = max(1.0, max(image.shape[:2]) / 1200)
    thickness = 1 if max(image.shape[:2]) < 400 else min(round(2 * zoom**0.5), 4)
    entries = []
    for class_id in np.unique(class_ids).tolist():
        outlines, colour = polygons[class_ids == class_id], class_colour(class_id)
        draw_lines(picture, outlines, colour, thickness)
        entries.append((f"{classes[class_id]} ({len(outlines)})", colour))
    return np.vstack([picture, legend(entries, image.shape[1], zoom)])


def draw_lines(picture: np.ndarray, lines: np.ndarray, colour: Colour, thickness: int) -> None:
    """Draw (N, points, 2) outlines or, with two points each, straight lines."""
    # OpenCV puts whole coordinates at the centres of pixels, labels at their corners.
    points = np.rint((lines.clip(-_FAR, _FAR) - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(picture, list(points), True, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def draw_tags(
    picture: np.ndarray, tags: Sequence[tuple[str, Colour]], polygons: np.ndarray
) -> None:
    """Write each polygon's text above or below it, if that hides no other tag or polygon."""
    taken = np.zeros(picture.shape[:2], np.uint8)
    for polygon in polygons.clip(-_FAR, _FAR).astype(np.int32):
        cv2.fillPoly(taken, [polygon], (1,))
    for (text, colour), polygon in zip(tags, polygons, strict=True):
        width, height = np.add(cv2.getTextSize(text, _FONT, _TAG_SCALE, 1)[0], (4, 6)).tolist()
        x = int(max(min(polygon[:, 0].mean() - width / 2, picture.shape[1] - width), 0))
        for y in int(polygon[:, 1].min()) - 4 - height, int(polygon[:, 1].max()) + 4:
            area = np.s_[y : y + height, x : x + width]
            if text and 0 <= y <= len(picture) - height and not taken[area].any():
                taken[area], picture[area], origin = 1, colour, (x + 2, y + height - 4)
                cv2.putText(picture, text, origin, _FONT, _TAG_SCALE, (0, 0, 0), 1, cv2.LINE_AA)
                break


def legend(entries: Sequence[tuple[str, Colour | None]], width: int, zoom: float = 1) -> np.ndarray:
    """A strip of texts, each after a square of its colour if it has one."""
    unit, scale, weight = round(6 * zoom), 0.5 * zoom, round(zoom)
    rows = [np.full((4 * unit, width, 3), 32, np.uint8)]
    x = unit
    for entry, colour in entries:
        text = entry.encode(errors="replace").decode()  # A file's name need not be UTF-8.
        indent = 3 * unit if colour else 0
        length = indent + cv2.getTextSize(text, _FONT, scale, weight)[0][0]
        if x > unit and x + length > width:
            rows.append(np.full_like(rows[0], 32))
            x = unit
        if colour:
            cv2.rectangle(rows[-1], (x, unit), (x + 2 * unit, 3 * unit), colour, cv2.FILLED)
        origin = (x + indent, 3 * unit)
        cv2.putText(rows[-1], text, origin, _FONT, scale, (255, 255, 255), weight, cv2.LINE_AA)
        x += length + 3 * unit
    return np.vstack(rows)
