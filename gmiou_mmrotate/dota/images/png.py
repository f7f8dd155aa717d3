"""8-bit PNG, written and read faster than OpenCV does it, and read a few rows at a time."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import cv2
import numpy as np

try:
    from isal import isal_zlib as zlib  # the same interface, several times as fast
except ModuleNotFoundError:  # It has wheels for x86-64 and ARM64 only.
    import zlib  # type: ignore[no-redef]

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_IHDR = struct.Struct(">IIBBBBB")
_NO_FILTER, _UP_FILTER = 0, 2
_GREY, _RGB, _RGBA = 0, 2, 6
# Each colour type's channels, and the way from them to BGR.
_LAYOUTS = {
    _GREY: (1, cv2.COLOR_GRAY2BGR),
    _RGB: (3, cv2.COLOR_RGB2BGR),
    _RGBA: (4, cv2.COLOR_RGBA2BGR),
}
_BLOCK_BYTES = 0xFFFF
_STRIP_BYTES = 2**18  # small enough to stay in the CPU's cache


def _pack(width: int, height: int, colour_type: int, data: bytes) -> list[bytes | memoryview]:
    header = _IHDR.pack(width, height, 8, colour_type, 0, 0, 0)
    # Decoders buffer a whole chunk, and some refuse large ones.
    starts = range(0, len(data), _STRIP_BYTES)
    chunks: list[tuple[bytes, bytes | memoryview]] = [(b"IHDR", header)]
    chunks += [(b"IDAT", memoryview(data)[start : start + _STRIP_BYTES]) for start in starts]
    pieces: list[bytes | memoryview] = [_SIGNATURE]
    for kind, body in (*chunks, (b"IEND", b"")):
        checksum = zlib.crc32(body, zlib.crc32(kind))
        pieces += [struct.pack(">I", len(body)), kind, body, struct.pack(">I", checksum)]
    return pieces


def _store(data: bytes | memoryview) -> bytes:
    """A zlib stream of uncompressed blocks. ISA-L has no such level, and zlib's is slow."""
    data = memoryview(data).cast("B")
    pieces: list[bytes | memoryview] = [b"\x78\x01"]
    for start in range(0, len(data), _BLOCK_BYTES):
        block, last = data[start : start + _BLOCK_BYTES], start + _BLOCK_BYTES >= len(data)
        pieces += [struct.pack("<?HH", last, len(block), len(block) ^ 0xFFFF), block]
    return b"".join([*pieces, struct.pack(">I", zlib.adler32(data))])


def encode(pixels: np.ndarray, compress: bool) -> list[bytes | memoryview]:
    """The pieces of a PNG file of BGR pixels."""
    height, width, _ = pixels.shape
    rows = np.empty((height, 1 + 3 * width), np.uint8)
    rows[:, 0] = _UP_FILTER if compress else _NO_FILTER
    rgb = rows[:, 1:].reshape(pixels.shape)
    cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=rgb)
    if compress:
        rgb[1:] = rgb[1:] - rgb[:-1]
    return _pack(
        width, height, _RGB, zlib.compress(rows.data, 1) if compress else _store(rows.data)
    )


def has_plain_rows(start: bytes) -> bool:
    """Whether a PNG file that starts so is 8-bit grey, RGB or RGBA, and not interlaced."""
    _, _, depth, colour_type, _, _, interlaced = _IHDR.unpack_from(start, 16)
    return depth == 8 and colour_type in _LAYOUTS and not interlaced


def read_strips(file: BinaryIO) -> Iterator[np.ndarray]:
    """A file of plain rows from its top, as BGR strips. Raises ValueError where it is damaged."""
    file.seek(16)
    width, height, _, colour_type, *_ = _IHDR.unpack(file.read(_IHDR.size))
    channels, to_bgr = _LAYOUTS[colour_type]
    stride = 1 + width * channels
    step = max(_STRIP_BYTES // stride, 16)
    stream = _Inflated(_image_data(file))
    above = np.zeros((width, channels), np.uint8)
    for top in range(0, height, step):
        count = min(step, height - top)
        rows = np.frombuffer(stream.read(count * stride), np.uint8).reshape(count, stride)
        if top + count == height:
            stream.verify()
        pixels = _unfilter(rows, above, colour_type)
        above = pixels[-1]
        yield cv2.cvtColor(pixels, to_bgr)


def _unfilter(rows: np.ndarray, above: np.ndarray, colour_type: int) -> np.ndarray:
    """Each row names a filter, and holds differences from the pixels left of and above it."""
    filters, values = rows[:, 0], rows[:, 1:].reshape(-1, *above.shape)
    if (filters == _NO_FILTER).all():
        return values
    if (filters == _UP_FILTER).all():
        pixels = np.empty_like(values)
        for value, pixel in zip(values, pixels, strict=True):
            above = np.add(value, above, out=pixel)
        return pixels
    # The other filters go to OpenCV, as a small uncompressed file that starts with the row above.
    data = _store(b"".join([bytes([_NO_FILTER]), above.tobytes(), rows.data]))
    packed = b"".join(_pack(len(above), 1 + len(rows), colour_type, data))
    decoded = cv2.imdecode(np.frombuffer(packed, np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None:
        raise ValueError("a row has no valid filter")
    if colour_type != _GREY:
        swap = cv2.COLOR_BGR2RGB if colour_type == _RGB else cv2.COLOR_BGRA2RGBA
        decoded = cv2.cvtColor(decoded, swap)
    return decoded[1:].reshape(values.shape)


def _image_data(file: BinaryIO) -> Iterator[bytes]:
    position = len(_SIGNATURE)
    while file.seek(position) and len(start := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", start)
        position += 12 + length
        if kind == b"IDAT":
            for offset in range(0, length, _STRIP_BYTES):
                yield file.read(min(_STRIP_BYTES, length - offset))


class _Inflated:
    """A zlib stream that never inflates more than is asked for."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._inflater = pieces, zlib.decompressobj()

    def read(self, count: int) -> bytes:
        """`count` bytes, or fewer where the stream ends."""
        parts = []
        while count and not self._inflater.eof:
            piece = self._inflater.unconsumed_tail or next(self._pieces, b"")
            try:
                parts.append(self._inflater.decompress(piece, count))
            except zlib.error as error:  # type: ignore[misc]
                raise ValueError(error) from error
            if not (piece or parts[-1]):
                break
            count -= len(parts[-1])
        return b"".join(parts)

    def verify(self) -> None:
        """Read on to the checksum, which covers all that came before."""
        self.read(_STRIP_BYTES)
        if not self._inflater.eof:
            raise ValueError("the image data does not end with its last row")
