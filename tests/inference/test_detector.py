import threading

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gmiou_mmrotate import Detector
from gmiou_mmrotate.dota.synthetic import draw_scene
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.inference import tiler
from tests.stored import bounds_of, save_tiny, use_white_rectangle_finder, with_rectangles


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def finder(checkpoint):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_white_rectangle_finder(monkeypatch)
        detector = Detector(checkpoint, "cpu", gap=32, batch_size=3)
        fast = detector.runtime.fast
        fast.test_step = fast.test_step  # outlasts the patch
        return detector


def scene(size, seed=0):
    return draw_scene(np.random.default_rng(seed), size)[0]


@given(st.integers(1, 300), st.integers(1, 300), st.data())
def test_an_object_within_the_gap_comes_out_once_and_whole(finder, width, height, data):
    rectangle = []
    for side in (width, height):
        start = data.draw(st.integers(0, max(side - 8, 0)))
        rectangle.append((start, min(start + data.draw(st.integers(8, 26)), side)))
    (left, right), (top, bottom) = rectangle
    found = finder(with_rectangles(width, height, [(left, top, right, bottom)]))
    assert bounds_of(found.polygons) == [[left, top, right, bottom]]


@pytest.mark.parametrize(
    ("tiled", "width", "rates", "tiles"),
    [
        (True, 48, (1,), 1),
        (True, 400, (1,), 3),
        (True, 400, (0.5, 1), 3),
        (False, 48, (1,), 1),
        (False, 192, (1,), 1),
        (False, 400, (1,), 3),
    ],
)
def test_scaled_tiles_give_the_scenes_coordinates(
    tmp_path, monkeypatch, tiled, width, rates, tiles
):
    use_white_rectangle_finder(monkeypatch)
    detector = Detector(save_tiny(tmp_path, tile_size=192, tiled=tiled), gap=64, rates=rates)
    rectangle = [width - 28, 8, width - 4, 20]
    (result,) = detector.predict([with_rectangles(width, 40, [rectangle])])
    assert result.tiles == tiles and (result.width, result.height) == (width, 40)
    assert bounds_of(result.detections.polygons) == [rectangle]


def test_batches_that_span_images_change_nothing(checkpoint, device, exact_cuda):
    images = [scene(size, seed) for seed, size in enumerate((96, 200, 80, 130, 200))]
    alone = Detector(checkpoint, "cpu", batch_size=1)
    together = Detector(checkpoint, device, batch_size=4, precision="fp32")
    for image, result in zip(images, together.predict(images), strict=True):
        best, expected = result.detections.select(slice(5)), alone(image).select(slice(5))
        assert len(best) == 5
        np.testing.assert_allclose(best.scores, expected.scores, atol=1e-4)
        np.testing.assert_allclose(best.polygons.mean(1), expected.polygons.mean(1), atol=0.05)


@pytest.mark.cuda
def test_one_graph_serves_every_batch_in_half_precision(checkpoint):
    detector, images = Detector(checkpoint), [scene(size) for size in (500, 96, 300)]
    scores = [detector(image).scores[0] for image in images * 2]
    assert len(detector.runtime.fast.inference.graphs) == 1
    exact = Detector(checkpoint, "cpu")
    assert scores == pytest.approx([exact(image).scores[0] for image in images] * 2, abs=0.1)


def test_arrays_and_files_of_each_layout_agree(checkpoint, tmp_path):
    detector, grey = Detector(checkpoint, "cpu"), scene(120)[..., 1]
    bgra = np.dstack([grey] * 3 + [np.full_like(grey, 7)])
    expected = detector(np.dstack([grey] * 3))
    for name, pixels in (("grey", grey), ("bgra", bgra)):
        cv2.imwrite(path := str(tmp_path / f"{name}.png"), pixels)
        assert detector(path).images == [name]
        for image in (pixels, path):
            np.testing.assert_array_equal(detector(image).polygons, expected.polygons)
    assert len(expected) and (np.diff(expected.scores) <= 0).all()
    with pytest.raises(ValueError, match="uint8"):
        detector(grey.astype(np.uint16))
    with pytest.raises(ValueError, match="several"):
        next(detector.predict(bgra))


def test_min_score(checkpoint):
    image = scene(96)
    scores = Detector(checkpoint, "cpu")(image).scores
    cut = scores[2:4].mean()
    assert Detector(checkpoint, "cpu", min_score=cut)(image).scores.tolist() == scores[:3].tolist()
    assert not len(Detector(checkpoint, "cpu", min_score=1)(image))


def test_tta_gives_a_turned_image_the_turned_boxes(checkpoint):
    image = scene(96)
    detector, plain = Detector(checkpoint, "cpu", tta=True), Detector(checkpoint, "cpu")
    upright, turned = (detector(each).select(slice(5)) for each in (image, np.rot90(image)))
    x, y = upright.polygons.mean(1).T
    np.testing.assert_allclose(turned.polygons.mean(1), np.c_[y, 96 - x], atol=1e-3)
    assert len(upright) == 5 and turned.scores == pytest.approx(upright.scores)
    assert plain(np.rot90(image)).scores[:5] != pytest.approx(plain(image).scores[:5])
    cut = upright.scores[0] / 2
    assert Detector(checkpoint, "cpu", tta=True, min_score=cut)(image).scores.min() > cut


def test_a_large_scenes_preview_is_the_scene_reduced(finder, monkeypatch):
    monkeypatch.setattr(tiler, "PREVIEW_SIDE", 100)
    image = cv2.resize(scene(64)[:3, :4], (400, 296), interpolation=cv2.INTER_LINEAR)
    (result,) = finder.predict([image], previews=True)
    expected = cv2.resize(image, (100, 74), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(result.preview, expected, atol=2)


def test_a_scene_that_fails_halfway_leaves_nothing_in_the_next(finder, tmp_path):
    rasterio = pytest.importorskip("rasterio")
    pixels = with_rectangles(200, 2000, [(10, 10, 30, 20)])[..., [0, 1, 2, 0, 1]].transpose(2, 0, 1)
    profile = dict(
        width=200, height=2000, count=5, dtype="uint8", transform=rasterio.Affine.scale(2)
    )
    with rasterio.open(path := tmp_path / "cut.tif", "w", **profile) as raster:
        raster.write(pixels)
    path.write_bytes(path.read_bytes()[: pixels.size // 2])
    seen = []
    cut, good = finder.predict([path, with_rectangles(50, 50, [])], on_tile=seen.append)
    assert "cut.tif" in str(cut.error) and len(seen) > 3
    assert not len(cut.detections) and not len(good.detections) and not good.error
    with pytest.raises(GmiouError, match=r"absent\.png: No such file"):
        finder(tmp_path / "absent.png")


def test_reading_stays_a_little_ahead_and_stops_with_the_caller(finder):
    threads, taken = threading.active_count(), []
    images = (taken.append(index) or with_rectangles(50, 50, []) for index in range(1000))
    results = finder.predict(images)
    next(results)
    results.close()
    assert len(taken) < 30 and threading.active_count() == threads


@pytest.mark.parametrize(
    "options",
    [dict(gap=96), dict(rates=[0]), dict(min_score=2), dict(batch_size=0), dict(device="tpu")],
)
def test_bad_options(checkpoint, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Detector(checkpoint, **options)


def test_a_gpu_that_is_not_there(checkpoint):
    with pytest.raises(GmiouError, match="there is no cuda"):
        Detector(checkpoint, f"cuda:{torch.cuda.device_count()}")
