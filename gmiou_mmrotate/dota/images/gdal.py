"""Opening a file with rasterio, and only from this machine's disks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from xml.etree import ElementTree

import rasterio
from rasterio.env import set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError

from gmiou_mmrotate.dota.images.finding import PHOTO_SUFFIXES
from gmiou_mmrotate.dota.images.scene import unreadable
from gmiou_mmrotate.errors import GmiouError

CACHE_BYTES = 128 * 2**20  # GDAL's own default is a twentieth of the machine's memory

# GDAL goes by content, and some of its other drivers would call a server that the file names.
_DRIVERS = ["GTiff", "JP2OpenJPEG", "HFA", "NITF", "PNG", "JPEG", "BMP", "WEBP"]
# What a VRT calls the other files that it reads.
_VRT_SOURCES = ("sourcefilename", "sourcedataset", "dempath", "x_dataset", "y_dataset")
_MOST_NESTED_VRTS = 8
_warning_filters = Lock()


@contextmanager
def open_raster(path: Path, depth: int = 0, **options: str) -> Iterator[rasterio.DatasetReader]:
    """GDAL's faults, also those of later reads, become errors that name the file."""
    path.open("rb").close()  # for the system's own words if it is missing or forbidden
    if is_vrt := path.suffix.lower() == ".vrt":
        _check_sources(path, depth)
    set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    try:
        with rasterio.Env():
            with _warning_filters, warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                # An absolute path is never taken for a URL.
                raster = rasterio.DatasetReader(
                    path.absolute(), ["VRT"] if is_vrt else _DRIVERS, **options
                )
            with raster:
                yield raster
    except RasterioIOError as error:
        raise unreadable(path) from error


def is_map(path: Path) -> bool:
    """Whether the file, or a world file beside it, lays its pixels on a map."""
    try:
        with open_raster(path) as raster:
            return not raster.transform.is_identity or bool(raster.gcps[0])
    except GmiouError:
        if path.suffix.lower() in PHOTO_SUFFIXES:
            return False  # OpenCV reads some that GDAL does not.
        raise


def _check_sources(vrt: Path, depth: int) -> None:
    """GDAL would fetch a source from any server, and reads some missing ones as zeros."""
    if depth > _MOST_NESTED_VRTS:
        raise GmiouError(f"{vrt} is its own source, or lies under over {_MOST_NESTED_VRTS} VRTs")
    for folder, name in _sources(vrt):
        if "://" in name or not (folder / name).is_file():
            raise GmiouError(f"{vrt}: its source {name} is not a local file: point it at one")
        with open_raster(folder / name, depth + 1):
            pass


def _sources(vrt: Path) -> set[tuple[Path, str]]:
    """Each source as written, with the folder that it is relative to."""
    try:
        elements = ElementTree.parse(vrt).iter()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise unreadable(vrt) from error
    sources, beside = set(), vrt.resolve().parent
    for element in elements:
        # GDAL ignores letter case, and takes an attribute for an element of its name.
        fields = {name.lower(): value for name, value in element.items()}
        kind = element.tag.rpartition("}")[2].lower()
        fields[fields.get("key", "").lower() if kind == "mdi" else kind] = element.text or ""
        folder = beside if fields.get("relativetovrt", "0") != "0" else Path()
        sources |= {(folder, fields[name]) for name in _VRT_SOURCES if name in fields}
    return sources
