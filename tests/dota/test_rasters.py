"""No-data, masks and formats, as GDAL has them."""

import zipfile

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.enums import ColorInterp
from rasterio.vrt import WarpedVRT

from gmiou_mmrotate.dota.bands import Bands
from gmiou_mmrotate.dota.images import find_images, open_scene, read_image
from gmiou_mmrotate.dota.tiles import Window
from gmiou_mmrotate.errors import GmiouError
from tests.dota.raster_files import write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(1, 255, (3, 70, 90), np.uint8)
BGR = RGB[::-1].transpose(1, 2, 0)
VALID = np.broadcast_to(np.arange(90) >= 40, (70, 90))
DEEP = RGB.astype(np.uint16) + 5000
ALPHA = (VALID * 65535).astype(np.uint16)[None]
LOWEST = np.finfo(np.float32).min


def assert_has_the_gap(path, bands=Bands()):  # noqa: B008
    with open_scene(path, bands) as scene:
        np.testing.assert_array_equal(scene.valid(0, 0, 90, 70), VALID)
        assert [scene.has_data(Window(x, 50, 32)) for x in (8, 9)] == [False, True]


def with_gap(values, filler):
    return np.where(VALID, values, values.dtype.type(filler))


def by_rounded_nodata(path):
    write_tiff(path, with_gap(DEEP.astype("f4"), LOWEST), nodata=-3.40282e38)


def by_mask_file(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_tiff(path, with_gap(DEEP, 0), mask=VALID)


def by_alpha(path, more=0):
    values = np.vstack([with_gap(DEEP, 0), DEEP[:more], ALPHA])
    names = ["red", "green", "blue", *["undefined"] * more, "alpha"]
    write_tiff(path, values, [ColorInterp[name] for name in names], photometric="RGB")


GAPS = {
    "mask.tif": lambda path: write_tiff(path, with_gap(DEEP.astype("f4"), -9999), mask=VALID),
    "nan.tif": lambda path: write_tiff(path, with_gap(DEEP.astype("f4"), np.nan)),
    "rounded.tif": by_rounded_nodata,
    "beside.tif": by_mask_file,
    "alpha.tif": by_alpha,
    "sixth.tif": lambda path: by_alpha(path, more=2),
    "alpha.png": lambda path: write_tiff(path, np.vstack([with_gap(DEEP, 0), ALPHA]), driver="PNG"),
    "nodata.png": lambda path: write_tiff(path, with_gap(DEEP, 0), driver="PNG", nodata=0),
}


@pytest.mark.parametrize("name", GAPS)
def test_every_kind_of_gap_reads_as_exact_nodata_does(tmp_path, name):
    GAPS[name](path := tmp_path / name)
    low, high = np.percentile(DEEP[:, VALID], [0.1, 99.9])
    expected = ((BGR + 5000.0 - low) / (high - low) * 255).clip(0, 255) * VALID[..., None]
    np.testing.assert_allclose(read_image(path), expected, atol=0.51)
    assert_has_the_gap(path)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("suffix", "driver"), [(".tif", "GTiff"), (".png", "PNG")])
def test_an_8_bit_border_of_nodata(tmp_path, suffix, driver, count):
    values = with_gap(RGB[:count], 255)
    values[1:, 5, 50] = 255  # a true colour
    path = write_tiff(tmp_path / f"a{suffix}", values, driver=driver, nodata=255)
    assert_has_the_gap(path)
    assert (read_image(path) == values[::-1].transpose(1, 2, 0)).all()


def test_a_band_that_is_asked_for_is_no_mask(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.vstack([RGB, with_gap(RGB[:1], 0)]))
    assert_has_the_gap(path)
    with open_scene(path, Bands((4, 1, 2))) as scene:
        assert scene.valid(0, 0, 90, 70).all()


def test_a_palette_with_nodata_and_chosen_bands(tmp_path):
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 90, 70, 1, dtype="uint8") as file:
        file.write(with_gap(RGB[:1], 0))
        file.write_colormap(1, {value: (value, 9, 255 - value) for value in range(256)})
        file.nodata = 0
    assert_has_the_gap(path)
    assert (read_image(path, Bands((3,)))[VALID] == 255 - RGB[0][VALID, None]).all()


def test_the_mask_turns_with_a_photo(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    pixels = np.dstack([BGR, VALID.astype(np.uint8)])
    Image.fromarray(np.rot90(pixels)).save(path := tmp_path / "a.png", exif=exif)
    assert_has_the_gap(path)


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
@pytest.mark.parametrize("compress", [None, "deflate"])
def test_sparse_blocks_are_zeros(tmp_path, layout, compress):
    values = RGB.copy()
    values[:, :64] = 0
    path = write_tiff(tmp_path / "a.tif", values, sparse_ok=True, compress=compress, **layout)
    with rasterio.open(path) as file:
        assert file.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1) is None
    np.testing.assert_array_equal(read_image(path), values[::-1].transpose(1, 2, 0))


def test_overviews_do_not_move_the_stretch(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.tile(DEEP[:1], (1, 30, 30)))
    before = read_image(path)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2], rasterio.enums.Resampling.average)
    np.testing.assert_array_equal(read_image(path), before)


def test_planar_grey_and_alpha(tmp_path):
    values = np.vstack([RGB[:1], with_gap(RGB[:1], 0)])
    path = write_tiff(tmp_path / "a.tif", values, interleave="band", alpha="YES")
    assert (read_image(path) == RGB[0, ..., None]).all()
    assert_has_the_gap(path)


def test_four_bit_grey_fills_the_range(tmp_path):
    path = write_tiff(tmp_path / "a.tif", RGB[:1] // 16, nbits=4)
    assert (read_image(path) == RGB[0, ..., None] // 16 * 17).all()


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.JP2", "JP2OpenJPEG", {"reversible": "YES", "quality": 100}),
        ("a.vrt", "VRT", {}),
        ("a.img", "HFA", {}),
        ("a.ntf", "NITF", {}),
    ],
)
def test_other_formats_are_found_and_read(tmp_path, name, driver, options):
    (folder := tmp_path / "données").mkdir()
    source = write_tiff(tmp_path / "é.tif", RGB)
    rasterio.shutil.copy(source, folder / name, driver=driver, **options)
    np.testing.assert_array_equal(read_image(find_images(folder)["a"]), BGR)
    (folder / name).write_bytes((folder / name).read_bytes()[:-5000])
    with pytest.raises(GmiouError, match=f"{name}: truncated"):
        read_image(folder / name)


def test_a_warped_vrt(tmp_path):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 4e5, 0, -1, 5e6)}
    source = write_tiff(tmp_path / "a.tif", RGB, **place)
    with rasterio.open(source) as file, WarpedVRT(file) as warped:
        rasterio.shutil.copy(warped, tmp_path / "b.vrt", driver="VRT")
    np.testing.assert_array_equal(read_image(tmp_path / "b.vrt"), BGR)
    source.unlink()
    with pytest.raises(GmiouError, match=r"a\.tif is not a local file"):
        read_image(tmp_path / "b.vrt")


def write_vrt(path, source, relative=1):
    path.write_text(
        '<VRTDataset rasterXSize="90" rasterYSize="70"><VRTRasterBand dataType="Byte" band="1">'
        f'<SimpleSource><SourceFilename relativeToVRT="{relative}">{source}</SourceFilename>'
        "<SourceBand>1</SourceBand></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return path


def test_a_vrt_reads_only_plain_local_images(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), RGB[0])
    outer = write_vrt(tmp_path / "outer.vrt", write_vrt(tmp_path / "inner.vrt", "a.png").name)
    assert (read_image(outer) == RGB[0, ..., None]).all()

    # GDAL reaches servers through the same kind of path.
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.png", "a.png")
    write_vrt(tmp_path / "inner.vrt", f"/vsizip/{tmp_path}/a.zip/a.png", relative=0)
    with pytest.raises(GmiouError, match=r"inner\.vrt: its source .* is not a local file"):
        read_image(outer)
    with pytest.raises(GmiouError, match="not an image"):
        read_image(write_vrt(tmp_path / "disguised.tif", "a.png"))
    with pytest.raises(GmiouError, match="its own source"):
        read_image(write_vrt(tmp_path / "inner.vrt", "outer.vrt"))
