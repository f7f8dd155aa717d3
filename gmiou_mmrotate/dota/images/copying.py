"""Copying an image, with the files beside it that belong to it."""

import shutil
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError


def copy_image(image: Path, name: str, folder: Path) -> Path:
    """Never a link: through one, editing the result would edit the source."""
    folder.mkdir(parents=True, exist_ok=True)
    target, *sidecars = (folder / file for file in copy_names(image, name))
    if target.exists():
        raise GmiouError(f"{image} differs from another name only in case: rename it")
    if image.suffix.lower() == ".vrt":
        _write_geotiff(image, target)
        return target
    shutil.copyfile(image, target)
    for sidecar in sidecars:
        ending = sidecar.name.removeprefix(name)
        sources = (image.with_name(image.stem + case) for case in (ending, ending.upper()))
        if source := next(filter(Path.is_file, sources), None):
            shutil.copyfile(source, sidecar)
    return target


def copy_names(image: Path, name: str) -> list[str]:
    """That of an image's copy, then those that the files beside it may have."""
    if (suffix := image.suffix.lower()) == ".vrt":
        return [f"{name}.tif"]
    # GDAL keeps an image's mask, no-data value and place on the map in files beside it.
    own = [f"{image.suffix}{ending}" for ending in ("", ".aux.xml", ".msk")]
    shared = [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".prj"]
    return [name + ending for ending in (*own, *shared)]


def _write_geotiff(vrt: Path, target: Path) -> None:
    """A VRT only points at its pixels, and a copy of it would point at nothing."""
    import rasterio.shutil
    from rasterio._err import CPLE_BaseError

    from gmiou_mmrotate.dota.images.gdal import open_raster

    with open_raster(vrt) as raster:
        try:
            rasterio.shutil.copy(
                raster, target, "GTiff", tiled=True, compress="deflate", bigtiff="if_safer"
            )
        except CPLE_BaseError as error:
            raise GmiouError(f"{vrt} cannot be saved as a GeoTIFF: {error}") from None
