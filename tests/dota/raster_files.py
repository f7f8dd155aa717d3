import warnings

import rasterio


def write_tiff(path, values, colours=None, mask=None, driver="GTiff", **options):
    count, height, width = values.shape
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(
            path, "w", driver, width, height, count, dtype=values.dtype, **options
        ) as file:
            if colours:
                file.colorinterp = colours
            file.write(values)
            if mask is not None:
                file.write_mask(mask)
    return path
