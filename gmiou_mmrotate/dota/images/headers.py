"""What an image file says of itself, read without decoding a pixel."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag

from gmiou_mmrotate.dota.images import png
from gmiou_mmrotate.errors import GmiouError

MAX_SIDE = 200_000
MAX_DECODED_PIXELS = 2**30
# A larger TIFF is read by window.
MAX_DECODED_TIFF_PIXELS = 8192**2

_GEO_KEY_DIRECTORY, _GDAL_METADATA = 34735, 42112  # TIFF tags

# Chosen by content, as scraped files often have the wrong suffix. `PIL.Image.open` would do that
# too, but has a process-wide pixel limit that ordinary aerial scenes pass.
_READERS: dict[bytes, Any] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
    b"II": TiffImagePlugin.TiffImageFile,
    b"MM": TiffImagePlugin.TiffImageFile,
}


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    grey: bool
    deep: bool  # 16 bits a channel
    tiff: bool
    tiff_alpha: bool  # a last band that may as well be infrared
    geo_keys: bool
    jpeg_scan: int  # where a JPEG's pixels start in the file; 0 for other formats
    streamed: bool  # a PNG whose rows can be decoded a few at a time


def unreadable(path: Path) -> GmiouError:
    return GmiouError(f"{path}: truncated, corrupt or not an image: replace or remove it")


def check_size(path: Path, width: int, height: int, *, whole: bool) -> None:
    """Refuse an image past our limits. `whole` says that all of it may have to be held."""
    if max(width, height) > MAX_SIDE:
        raise GmiouError(f"{path}: {width} x {height} px is over the limit of {MAX_SIDE:,} a side")
    if whole and width * height > MAX_DECODED_PIXELS:
        raise GmiouError(
            f"{path}: {width} x {height} px is over the limit of {MAX_DECODED_PIXELS:,} pixels "
            "for all but a TIFF that is read by window: save it as a TIFF, and split that"
        )


def read_header(path: Path) -> Header | None:
    """None stands for a TIFF that is left to rasterio: large, deep or of many bands."""
    with path.open("rb") as file:
        start = file.read(32)
        if start[:2] not in _READERS:
            raise unreadable(path)
        reader = _READERS[start[:2]]
        is_tiff = reader is TiffImagePlugin.TiffImageFile
        file.seek(0)
        try:
            image = reader(file)
            width, height = image.size
            jpeg_scan = file.tell() if image.format == "JPEG" else 0
            # Pillow gives a TIFF's size as shown, but the others' as stored.
            orientation = image.getexif().get(Tag.Orientation, 1) if "exif" in image.info else 1
            if orientation in (5, 6, 7, 8):
                width, height = height, width
        except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
            if is_tiff:
                return None
            raise unreadable(path) from error
    if is_tiff and not _is_plain(image):
        return None
    check_size(path, width, height, whole=True)
    # Pillow's mode for 16-bit colour is plain "RGB", so look at the depth in PNG's header.
    deep = image.format == "PNG" and start[24] == 16
    grey = start[25] in (0, 4) if image.format == "PNG" else image.mode in ("1", "L", "LA")
    geo_keys = is_tiff and _GEO_KEY_DIRECTORY in image.tag_v2
    tiff_alpha = is_tiff and image.mode in ("LA", "RGBA")
    streamed = image.format == "PNG" and png.has_plain_rows(start) and orientation == 1
    return Header(width, height, grey, deep, is_tiff, tiff_alpha, geo_keys, jpeg_scan, streamed)


def _is_plain(tiff: TiffImagePlugin.TiffImageFile) -> bool:
    tags = tiff.tag_v2
    return (
        tiff.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        and tags.get(Tag.SamplesPerPixel, 1) == len(tiff.getbands())
        and max(tags.get(Tag.BitsPerSample, (1,))) <= 8
        and set(tags.get(Tag.SampleFormat, (1,))) == {1}
        and "colorinterp" not in str(tags.get(_GDAL_METADATA))  # bands in an order of their own
        and tiff.info.get("compression") not in ("zstd", "lzma", "webp")  # Pillow may lack these
        and tiff.width * tiff.height <= MAX_DECODED_TIFF_PIXELS
    )
