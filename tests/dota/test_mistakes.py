import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.bands import AUTOMATIC
from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.images.mosaic import Mosaic, Piece
from gmiou_mmrotate.dota.labels import make_labels
from gmiou_mmrotate.dota.scoring import compare
from gmiou_mmrotate.dota.scoring.mistake_pictures import STYLES
from gmiou_mmrotate.dota.scoring.mistakes import Verdict, worst_scenes
from gmiou_mmrotate.dota.tiles import TileName

OUT = Path("work_dirs/mistakes")


def square(x, y, side=20):
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * side + (x, y)


def corners(x, y):
    return " ".join(map(str, square(x, y).ravel()))


def lay_out(scenes):
    """Each scene has objects (x, y, difficulty) and detections (x, y, score)."""
    for folder in ("labels", "found", "images"):
        Path(folder).mkdir(exist_ok=True)
    rows = []
    for name, (objects, found) in scenes.items():
        labels = (f"{corners(x, y)} ship {level}\n" for x, y, level in objects)
        Path(f"labels/{name}.txt").write_text("".join(labels))
        rows += [f"{name} {score} {corners(x, y)}\n" for x, y, score in found]
    Path("found/Task1_ship.txt").write_text("".join(rows))


def grey_images(*names):
    for name in names:
        cv2.imwrite(f"images/{name}.png", np.full((100, 256, 3), 90, np.uint8))


def run_eval(*flags):
    return main(["eval", "found", "--labels", "labels", *flags])


def verdicts_in(pixels):
    near = {v: np.abs(pixels - np.array(colour)).max(2) < 45 for v, (_, colour) in STYLES.items()}
    # The soft edges of other lines and of text pass for grey.
    found = {verdict for verdict, mask in near.items() if mask.sum() > 20}
    return found - {Verdict.IGNORED} or found


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("count_difficult", [False, True])
def test_the_verdicts_add_up_to_the_scores_precision_and_recall(count_difficult):
    random, labels, parts = np.random.default_rng(0), {}, []
    places = np.array([square(40 * column, 0) for column in range(30)], float)
    for name in "abcde":
        kinds, rows = random.integers(2, size=30), random.integers(30, size=40)
        labels[name] = make_labels(places, ["xy"[k] for k in kinds], random.random(30) < 0.2)
        guesses = kinds[rows] ^ (random.random(40) < 0.1)
        shifts = random.uniform(0, 10, 40)
        moved = places[rows] + shifts[:, None, None] * (1, 0)
        parts.append(Detections([name], ["x", "y"], 0 * rows, guesses, 1 - shifts / 10, moved))
    comparison = compare(Detections.concatenate(parts), labels, count_difficult=count_difficult)
    best = comparison.scores().best_f1()
    scenes = worst_scenes(comparison, best["threshold"])
    counts = np.array([np.bincount(scene.verdicts, minlength=4) for scene in scenes])
    hits, misses, false_alarms, ignored = counts.sum(0)
    assert hits / (hits + misses) == best["recall"] < 1
    assert hits / (hits + false_alarms) == best["precision"] < 1
    assert hits + misses + ignored == 150 and bool(ignored) != count_difficult
    assert (np.diff(counts[:, 1:3].sum(1)) <= 0).all()


def test_each_kind_is_drawn_in_its_place_and_the_worst_scene_comes_first(capsys):
    objects = [(10, 40, 0), (50, 40, 0), (130, 40, 1)]
    found = [(10, 40, 0.8), (90, 40, 0.9), (130, 40, 0.9), (170, 40, 0.1)]
    right, missed = ([(10, 40, 0)], [(10, 40, 0.8)]), ([(10, 40, 0)], [])
    lay_out({"a": missed, "b": (objects, found), "gone": missed, "right": right})
    grey_images("a", "b", "right")
    assert run_eval("--images", "images") == 0
    assert sorted(path.name for path in OUT.iterdir()) == ["worst_01_b.jpg", "worst_02_a.jpg"]
    assert "for lack of an image: 'gone'" in capsys.readouterr().out
    picture = cv2.imread(str(OUT / "worst_01_b.jpg"))  # four times enlarged
    places = [verdicts_in(picture[170:230, 4 * x - 10 : 4 * x + 90]) for x in range(10, 171, 40)]
    assert places == [*({verdict} for verdict in Verdict), set()]
    assert verdicts_in(picture[400:]) == set(Verdict) - {Verdict.IGNORED}

    assert run_eval("--images", "images") == 0 and not list(OUT.glob("before_*"))
    assert run_eval("--images", "images", "--worst", "1", "--count-difficult") == 0
    assert [path.name for path in OUT.glob("*.jpg")] == ["worst_1_b.jpg"]
    assert len(list(OUT.glob("before_*/*.jpg"))) == 2


def test_with_no_hit_every_detection_is_drawn():
    lay_out({"a": ([(10, 40, 0)], [(90, 40, 0.01)])})
    grey_images("a")
    assert run_eval("--images", "images") == 0
    picture = cv2.imread(str(OUT / "worst_01_a.jpg"))
    assert verdicts_in(picture[:400]) == {Verdict.MISS, Verdict.FALSE_ALARM}


def test_a_huge_raster_gets_a_close_up_of_its_mistakes_in_the_bands_asked_for():
    crowd = [(41_000 + 100 * step, 30_300, 0) for step in range(3)]
    lay_out({"a": ([(5, 5, 0), (50_000, 900, 0), *crowd, (900, 900, 0)], [(900, 900, 0.9)])})
    shape = dict(width=60_000, height=40_000, count=5, dtype="uint16")
    place = dict(crs="EPSG:32633", transform=rasterio.Affine(2, 0, 0, 0, -2, 0))
    with rasterio.open("images/a.tif", "w", tiled=True, sparse_ok=True, **shape, **place) as raster:
        area = (30_000, 30_600), (40_800, 41_400)
        raster.write(np.full((600, 600), 4000, "uint16"), 5, window=area)
    tracemalloc.start()
    status = run_eval("--images", "images", "--bands", "1", "5", "1", "--range", "0", "4000")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 0 and peak < 300e6
    picture = cv2.imread(str(OUT / "worst_01_a.jpg"))[:2048]
    rows, columns = np.nonzero((np.abs(picture - np.array([0, 255, 0])) < 30).all(2))
    assert np.ptp(rows) == pytest.approx(600 * 16 / 20, abs=3)
    green = picture[rows.min() : rows.max(), columns.min() : columns.max()]
    assert verdicts_in(green) == {Verdict.MISS}


def test_tiles_of_either_naming_give_their_scenes_pixels():
    scene = np.random.default_rng(0).integers(256, size=(60, 100, 3), dtype=np.uint8)
    doubled, pieces = scene.repeat(2, 0).repeat(2, 1), []
    for pixels, place in (
        (scene[:, :60], TileName("a")),
        (scene[:30, 40:], TileName("a", 40, 0)),
        (doubled[40:, 100:], TileName("a", 100, 40, scale=2)),
    ):
        cv2.imwrite(f"{place.x}.png", pixels)
        pieces.append(Piece(Path(f"{place.x}.png"), AUTOMATIC, place))
    mosaic = Mosaic(pieces)
    assert mosaic.size.tolist() == [100, 60]
    assert (mosaic.read(np.array([7, 9]), np.array([90, 40]), 1) == scene[9:49, 7:97]).all()
    assert (mosaic.read(np.zeros(2), mosaic.size, 2) == doubled).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mistakes", "out"], "add --images"),
        (["--bands", "1"], "add --images"),
        (["--images", "images", "--worst", "0"], "at least 1"),
        (["--images", "images", "--mistakes", "images"], "both read and written"),
        (["--images", "labels"], "has no images"),
        (["--images", "images"], "for lack of an image: 'a'"),
    ],
)
def test_pictures_that_cannot_be_drawn(flags, message, capsys):
    lay_out({"a": ([(10, 40, 0), (50, 40, 0)], [(10, 40, 0.9)])})
    grey_images("other")
    assert run_eval(*flags) == 1
    assert message in capsys.readouterr().err and not Path("work_dirs").exists()
