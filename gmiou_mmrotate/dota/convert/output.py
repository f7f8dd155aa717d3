"""The output folder of a conversion: all of it, or nothing."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gmiou_mmrotate.dota.convert.label_set import Sample
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import PARTIAL_SUFFIX, claim


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Claim `out`, which must be new or empty, and fill it with what the block writes aside.

    The folder that is yielded lies inside `out`, since that may be a mount point.
    """
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    stage = out / f".convert{PARTIAL_SUFFIX}"
    try:
        with claim(out):
            if any(not path.name.startswith(".") for path in out.iterdir()):
                raise GmiouError(f"{out} is not empty: choose a new output folder")
            shutil.rmtree(stage, ignore_errors=True)  # what a killed conversion left
            try:
                stage.mkdir()
                yield stage
                _move_all(stage, out)
            finally:
                shutil.rmtree(stage, ignore_errors=True)
    except BaseException as error:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        # A full disk's error names no file, or one that is gone by now.
        if isinstance(error, OSError) and (
            not error.filename or stage.name in f"{error.filename}{error.filename2}"
        ):
            error.filename = str(out)
        raise


def _move_all(stage: Path, out: Path) -> None:
    paths = list(stage.iterdir())
    try:
        for path in paths:
            path.rename(out / path.name)
    except BaseException:
        for path in paths:
            if not path.exists():
                (out / path.name).rename(path)
        raise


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
