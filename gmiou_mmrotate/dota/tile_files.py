"""Writing a tile's pixels."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np

from gmiou_mmrotate.files import atomic_path

TILE_SUFFIXES = (".png", ".bmp", ".tif", ".jpg")

_NO_FILTER, _UP_FILTER = 0, 2


def write_tile(path: Path, pixels: np.ndarray, compress: bool = False) -> None:
    """Write BGR pixels in the format that the suffix names. `compress` concerns PNG."""
    if path.suffix == ".png":
        pieces = _png(pixels, compress)
    else:
        pieces = [cv2.imencode(path.suffix, pixels)[1].tobytes()]
    with atomic_path(path) as aside, aside.open("wb") as file:
        file.writelines(pieces)


def _png(pixels: np.ndarray, compress: bool) -> list[bytes]:
    # Not OpenCV's encoder: ISA-L packs the differences between rows smaller, and several times
    # faster, than it can, and only its latest versions can leave out the filtering.
    height, width, _ = pixels.shape
    rgb = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB).reshape(height, -1)
    rows = np.empty((height, 1 + 3 * width), np.uint8)
    if compress:
        from isal import isal_zlib

        rows[:, 0], rows[0, 1:] = _UP_FILTER, rgb[0]
        np.subtract(rgb[1:], rgb[:-1], out=rows[1:, 1:])
        data = isal_zlib.compress(rows.data, 1)
    else:
        rows[:, 0], rows[:, 1:] = _NO_FILTER, rgb
        data = zlib.compress(rows.data, 0)
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8-bit RGB
    pieces = [b"\x89PNG\r\n\x1a\n"]
    for kind, body in ((b"IHDR", header), (b"IDAT", data), (b"IEND", b"")):
        checksum = zlib.crc32(body, zlib.crc32(kind))
        pieces += [struct.pack(">I", len(body)), kind, body, struct.pack(">I", checksum)]
    return pieces
