"""The output folder of a conversion: all of it, or nothing."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gmiou_mmrotate.dota.convert.label_set import Sample
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.outputs import staged


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    """Fill `out`, which must be new or empty, with what the block writes to the yielded folder."""
    with staged(out, "convert") as stage:
        if any(not path.name.startswith(".") for path in out.iterdir()):
            raise GmiouError(f"{out} is not empty: choose a new output folder")
        yield stage.path
        stage.publish([Path(path.name) for path in stage.path.iterdir()])


def copy_image(sample: Sample, folder: Path) -> None:
    """Never a link: through one, editing the result would edit the source."""
    folder.mkdir(parents=True, exist_ok=True)
    suffix = sample.image.suffix.lower()
    target = folder / f"{sample.name}{'.tif' if suffix == '.vrt' else sample.image.suffix}"
    if target.exists():
        raise GmiouError(f"{sample.image} differs from another name only in case: rename it")
    if suffix == ".vrt":
        _write_geotiff(sample.image, target)
        return
    shutil.copyfile(sample.image, target)
    # GDAL keeps an image's mask, no-data value and place on the map in files beside it.
    shared = [f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld", ".prj"]
    own = [f"{sample.image.suffix}{ending}" for ending in (".aux.xml", ".msk")]
    for ending in (*own, *shared, *map(str.upper, shared)):
        if (sidecar := sample.image.with_name(sample.image.stem + ending)).is_file():
            shutil.copyfile(sidecar, folder / f"{sample.name}{ending}")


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
