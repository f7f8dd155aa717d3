import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image, ImageOps
from rasterio.enums import ColorInterp

from gmiou_mmrotate.dota.bands import Bands
from gmiou_mmrotate.dota.images import find_images, open_scene, passed_over, read_image
from gmiou_mmrotate.dota.split.tile_files import write_tile
from gmiou_mmrotate.dota.tiles import PADDING, Window, windows
from gmiou_mmrotate.errors import GmiouError
from tests.dota.raster_files import write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGBA = np.random.default_rng(0).integers(0, 256, (70, 90, 4), np.uint8)
BGR = RGBA[..., 2::-1]


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_every_mode_reads_as_its_colours(tmp_path, mode, suffix):
    image = Image.fromarray(RGBA if "A" in mode else RGBA[..., :3]).convert(mode)
    image.save(path := tmp_path / f"é a.b{suffix}")
    np.testing.assert_array_equal(read_image(path), np.asarray(image.convert("RGB"))[..., ::-1])


@pytest.mark.parametrize("kind", ["JPEG", "BMP", "WEBP", "TIFF"])
def test_content_decides_the_format(tmp_path, kind):
    Image.fromarray(RGBA[..., :3]).save(path := tmp_path / "a.png", kind)
    np.testing.assert_array_equal(read_image(path), cv2.imread(str(path)))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGBA[..., :3]).save(path := tmp_path / f"a{suffix}", exif=exif)
    Image.fromarray(RGBA[..., :3]).save(stored := tmp_path / f"b{suffix}")
    image = Image.fromarray(cv2.imread(str(stored)))
    image.getexif()[274] = orientation
    shown = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(read_image(path), shown)
    with open_scene(path) as scene:
        np.testing.assert_array_equal(scene.read(Window(5, 9, 70), None), shown[9:79, 5:75])


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_jpeg_with_xmp_before_its_exif(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGBA[..., :3]).save(plain := tmp_path / "a.jpg", exif=exif)
    xmp = b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta xmlns:x='adobe:ns:meta/'/>"
    data, segment = plain.read_bytes(), b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp
    (path := tmp_path / "b.jpg").write_bytes(data[:2] + segment + data[2:])
    np.testing.assert_array_equal(read_image(path), cv2.imread(str(plain)))


def test_tiles_are_padded_copies(tmp_path):
    cv2.imwrite(str(path := tmp_path / "a.png"), BGR)
    with open_scene(path) as scene:
        assert (scene.width, scene.height, scene.conversion) == (90, 70, None)
        scene.read(Window(0, 0, 32))[:] = 0
        tile = scene.read(Window(10, 0, 80))
        assert scene.read(Window(10, 0, 80), padding=None).shape == (70, 80, 3)
        with pytest.raises(ValueError, match="outside"):
            scene.read(Window(90, 0, 32))
    assert (tile[:70] == BGR[:, 10:]).all() and (tile[70:] == PADDING).all()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_are_stretched_once_for_the_scene(tmp_path, suffix, channels):
    values = (np.arange(64 * 64 * channels).reshape(64, 64, channels) // 4 + 300).astype(np.uint16)
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), values)
    low, high = np.percentile(values, [0.1, 99.9])
    expected = np.broadcast_to((values - low) / (high - low) * 255, (64, 64, 3)).clip(0, 255)
    with open_scene(path) as scene:
        np.testing.assert_allclose(scene.read(Window(0, 0, 16)), expected[:16, :16], atol=0.501)
        assert f"values {low:g} to {high:g} as 0 to 255" in scene.conversion
    np.testing.assert_allclose(read_image(path), expected, atol=0.501)


def test_chosen_bands_and_range(tmp_path):
    values = np.arange(1, 7, dtype=np.uint16)[:, None, None] * np.full((20, 20), 100, np.uint16)
    path = write_tiff(tmp_path / "a.tif", values)
    assert read_image(path, Bands((6, 3, 1), (0, 510)))[0, 0].tolist() == [50, 150, 255]
    assert read_image(path, Bands((2,), (0, 510)))[0, 0].tolist() == [100, 100, 100]
    with pytest.raises(GmiouError, match=r"a\.tif: no band 7"):
        read_image(path, Bands((7,)))
    cv2.imwrite(str(path := tmp_path / "a.png"), BGR)
    np.testing.assert_array_equal(read_image(path, Bands((3, 2, 1))), RGBA[..., :3])


def test_bands_tagged_as_colours_are_the_default(tmp_path):
    values = np.dstack([BGR, RGBA[..., 2:]]).transpose(2, 0, 1)
    colours = [ColorInterp[name] for name in ("blue", "green", "red", "undefined", "undefined")]
    path = write_tiff(tmp_path / "a.tif", values, colours)
    with open_scene(path) as scene:
        assert scene.conversion == "bands (3, 2, 1) as RGB"
    np.testing.assert_array_equal(read_image(path), BGR)


@pytest.mark.parametrize("count", [3, 4])
def test_tags_decide_also_in_small_8_bit_files(tmp_path, count):
    values = np.dstack([BGR, RGBA[..., 3:]]).transpose(2, 0, 1)[:count]
    colours = [ColorInterp[name] for name in ("blue", "green", "red", "undefined")][:count]
    np.testing.assert_array_equal(read_image(write_tiff(tmp_path / "a.tif", values, colours)), BGR)


def test_a_fourth_band_is_not_transparency_and_can_be_chosen(tmp_path):
    path = write_tiff(tmp_path / "a.tif", RGBA.transpose(2, 0, 1))
    np.testing.assert_array_equal(read_image(path), BGR)
    np.testing.assert_array_equal(read_image(path, Bands((4, 1, 2))), RGBA[..., [1, 0, 3]])


def test_missing_values_are_black_and_do_not_move_the_stretch(tmp_path):
    values = np.repeat(np.float32([-9999, np.nan, -20, -10, 5]), 400).reshape(1, 50, 40)
    pixels = read_image(write_tiff(tmp_path / "a.tif", values, nodata=-9999))
    assert pixels[::10, 0, 0].tolist() == [0, 0, 0, 102, 255]


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_a_blank_scene(tmp_path, value):
    assert not read_image(write_tiff(tmp_path / "a.tif", np.full((1, 9, 9), value, "f4"))).any()


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "blockxsize": 32, "blockysize": 16}])
def test_windows_equal_the_whole(tmp_path, layout):
    values = RGBA.transpose(2, 0, 1).astype(np.uint16) * 9
    path = write_tiff(tmp_path / "a.tif", values, compress="deflate", **layout)
    with open_scene(path, Bands(value_range=(0, 9 * 255))) as scene:
        for x, y, size in windows(90, 70, 30, 7, (1, 0.5)):
            assert (scene.read(Window(x, y, size)) == BGR[y : y + size, x : x + size]).all()


def test_damage_anywhere_in_a_png_is_found(tmp_path):
    Image.fromarray(RGBA[..., :3]).save(path := tmp_path / "a.png")
    clean = path.read_bytes()
    for at in [*range(50, len(clean) - 20, 997), len(clean) - 18]:
        for damaged in (clean[:at], clean[:at] + bytes([clean[at] ^ 1]) + clean[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(GmiouError, match=r"a\.png: truncated"):
                read_image(path)


@pytest.mark.parametrize("compress", [False, True])
def test_written_tiles_read_back_in_other_decoders(tmp_path, compress):
    pixels = BGR // 8
    write_tile(path := tmp_path / "a.png", pixels, compress)
    with Image.open(path) as image:
        np.testing.assert_array_equal(np.asarray(image)[..., ::-1], pixels)
    assert (path.stat().st_size < pixels.size) == compress
    np.testing.assert_array_equal(read_image(path), pixels)


def test_a_scene_may_pass_pillows_pixel_limit_which_stays_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    cv2.imwrite(str(path := tmp_path / "a.png"), BGR)
    np.testing.assert_array_equal(read_image(path), BGR)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_30000_px_tiff_is_never_held_whole(tmp_path):
    options = {"dtype": "uint8", "sparse_ok": True}
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 30_000, 30_000, 3, **options) as f:
        f.write(RGBA[..., :3].transpose(2, 0, 1), window=((29_930, 30_000), (29_910, 30_000)))
    tracemalloc.start()
    with open_scene(path) as scene:
        scene.read(Window(0, 0, 1024))
        tile = scene.read(windows(scene.width, scene.height)[-1])
        assert rasterio.env.get_gdal_config("GDAL_CACHEMAX") <= 2**27
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tile[-70:, -90:] == BGR).all() and peak < 150e6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kept", [0, 0.002, 0.5, 0.95])
@pytest.mark.parametrize("kind", ["png", "jpg", "bmp", "webp", "tif", "rgba.tif", "deep.tif"])
def test_truncated_files_are_named(tmp_path, kind, kept):
    path = tmp_path / f"broken.{kind}"
    if kind.endswith("tif"):
        values = RGBA.transpose(2, 0, 1)[: 4 if "rgba" in kind else 3]
        write_tiff(path, values.astype("u2" if "deep" in kind else "u1"))
    else:
        cv2.imwrite(str(path), BGR)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(GmiouError, match=f"broken.{kind}: truncated"):
        read_image(path)


@pytest.mark.parametrize("compress", ["lzw", "deflate"])
def test_a_damaged_strip_is_an_error(tmp_path, compress):
    path = write_tiff(tmp_path / "a.tif", BGR.transpose(2, 0, 1) // 16, compress=compress)
    clean = path.read_bytes()
    path.write_bytes(clean[:3000] + bytes(2000) + clean[5000:])
    with pytest.raises(GmiouError, match="corrupt"):
        read_image(path)


@pytest.mark.parametrize("layout", [{"interleave": "band"}, {"tiled": True}, {"bigtiff": "yes"}])
@pytest.mark.parametrize("compress", [None, "lzw", "zstd", "packbits", "lerc"])
def test_small_tiffs_as_gdal_writes_them(tmp_path, layout, compress):
    path = write_tiff(
        tmp_path / "a.tif", RGBA[..., :3].transpose(2, 0, 1), compress=compress, **layout
    )
    np.testing.assert_array_equal(read_image(path), BGR)


@pytest.mark.parametrize("kind", ["png", "jpg", "bmp", "webp", "tif", "jp2", "vrt"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_gives_pixels_or_our_error(tmp_path, kind):
    image, path = Image.fromarray(RGBA[:16, :16, :3]), tmp_path / f"a.{kind}"
    if kind == "vrt":
        image.save(tmp_path / "b.tif")
        rasterio.shutil.copy(tmp_path / "b.tif", path, driver="VRT")
    else:
        image.save(path)
    clean, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(150):
        damaged = bytearray(clean)
        damaged[random.integers(len(clean) if kind == "vrt" else 150)] = random.integers(256)
        path.write_bytes(damaged)
        try:
            with open_scene(path) as scene:
                assert scene.read(Window(0, 0, 16)).shape == (16, 16, 3)
        except GmiouError as error:
            assert path.name in str(error)


def test_limits_are_checked_on_the_header(tmp_path):
    data = bytearray(cv2.imencode(".png", BGR)[1])
    data[16:24] = struct.pack(">II", 40_000, 40_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (path := tmp_path / "a.png").write_bytes(data)
    with pytest.raises(GmiouError, match="limit of 1,073,741,824 pixels"):
        read_image(path)
    with pytest.raises(GmiouError, match="limit of 200,000 a side"):
        read_image(write_tiff(tmp_path / "a.tif", np.zeros((1, 1, 200_001), "u2")))


def test_find_images(tmp_path):
    for name in ("b.c.JPEG", "a b.tiff", "._a.png", "Thumbs.db", "a.txt"):
        (tmp_path / name).touch()
    assert list(find_images(tmp_path)) == ["a b", "b.c"]
    (tmp_path / "b.c.png").touch()
    with pytest.raises(GmiouError, match="share a name"):
        find_images(tmp_path)


def test_files_that_are_passed_over(tmp_path):
    known = ("a.1.tif", "a.1.tfw", "a.1.tif.aux.xml", "a.1.txt", "b.JP2", ".DS_Store", "Thumbs.db")
    for name in (*known, "a.2.h5", "c.gif"):
        (tmp_path / name).touch()
    assert [path.name for path in passed_over(tmp_path)] == ["a.2.h5", "c.gif"]


@pytest.mark.parametrize("options", [((1, 2),), ((0,),), (None, (5, 5)), (None, (0, np.inf))])
def test_bad_band_options(options):
    with pytest.raises(ValueError):
        Bands(*options)
