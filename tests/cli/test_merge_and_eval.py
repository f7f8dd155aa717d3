import json
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from PIL import Image

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.manifest import Manifest

TILES = "my site__1024__100___0 0.9 10 10 50 10 50 30 10 30\n"
SCENES = "my site 0.9 110 10 150 10 150 30 110 30\n"
EVAL = ["eval", "tiles", "--labels", "labels"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiles").mkdir()
    Path("tiles/Task1_ship.txt").write_text(TILES)
    Path("labels").mkdir()
    Path("labels/my site.txt").write_text(
        "110 10 150 10 150 30 110 30 ship\n0 0 9 0 9 9 0 9 a$^$b\n0 20 9 20 9 29 0 29 ship 1\n"
    )


def test_merge_then_eval_equals_eval_on_tiles(capsys):
    assert main(["merge", "tiles", "--out", "scenes"]) == 0
    assert Path("scenes/Task1_ship.txt").read_text() == SCENES
    for folder in ("tiles", "scenes"):
        assert main(["eval", folder, "--labels", "labels", "--json", "out/scores.json"]) == 0
        result = json.loads(Path("out/scores.json").read_text())
        assert [result[key] for key in ("AP50", "AP75", "AP50:95")] == [0.5] * 3
        assert result["per_class"]["ship"]["AP50:95"] == 1
        output = capsys.readouterr().out
        assert "DOTA Task 1" in output
        assert "mean 50.00 50.00 50.00" in " ".join(output.split())


def test_eval_options():
    options = ["--ap", "area", "--count-difficult", "--classes", "ship", "--json", "s.json"]
    assert main([*EVAL, *options]) == 0
    assert json.loads(Path("s.json").read_text())["AP50"] == 0.5


def test_plots():
    assert main([*EVAL, "--plots", "plots"]) == 0
    for name in ("precision_recall.png", "confusion.png"):
        with Image.open(Path("plots", name)) as picture:
            assert picture.convert("L").getextrema() == (0, 255)


def test_merge_writes_a_submission():
    Path("tiles/Task1_ship.txt").write_text(TILES.replace("my site", "P1"))
    assert main(["merge", "tiles", "--out", "scenes", "--zip", "task1.zip"]) == 0
    with ZipFile("task1.zip") as archive:
        assert archive.read("Task1_ship.txt").decode() == SCENES.replace("my site", "P1")


def test_a_submission_gets_the_servers_names():
    Path("tiles/Task1_ship.txt").unlink()
    rows = TILES.replace("my site__1024__100___0", "P1__1024__100___0.png")
    Path("tiles/Task1_small_vehicle.txt").write_text(rows)
    assert main(["merge", "tiles", "--out", "scenes", "--zip", "task1.zip"]) == 0
    with ZipFile("task1.zip") as archive:
        assert archive.read("Task1_small-vehicle.txt").decode() == SCENES.replace("my site", "P1")


@pytest.mark.parametrize("command", [EVAL, ["merge", "tiles", "--out", "new", "--zip", "new.zip"]])
def test_fractions_of_the_image_are_refused(command, capsys):
    Path("tiles/Task1_ship.txt").write_text("P1__1024__100___0 0.9 .1 .1 .5 .1 .5 .3 .1 .3\n")
    assert main(command) == 1
    assert "fractions of the image" in capsys.readouterr().err
    assert not list(Path().glob("new*"))


@pytest.mark.parametrize("evidence", ["labels", "split", None])
def test_a_scene_with_a_tiles_name_keeps_it(evidence):
    scene = "cam__2024__10___1"
    Path(f"labels/{scene}.txt").touch()
    Manifest({}, sources={scene: ""}).write(Path("split"))
    whole = SCENES.replace("my site", scene)
    Path("tiles/Task1_ship.txt").write_text(whole if evidence else TILES.replace("my site", scene))
    options = ["--scenes", evidence] if evidence else []
    assert main(["merge", "tiles", "--out", "scenes", "--zip", "task1.zip", *options]) == 0
    with ZipFile("task1.zip") as archive:
        assert archive.read("Task1_ship.txt").decode() == whole


@pytest.mark.parametrize(("options", "right", "ap"), [([], 1574, 1), (["--plain-nms"], 1024, 0)])
def test_pieces_are_joined_unless_plain_nms_is_asked_for(options, right, ap):
    Path("tiles/Task1_ship.txt").write_text(
        "S__1024__0___0 0.9 274 0 1024 0 1024 30 274 30\nS__1024__824___0 0.8 0 0 750 0 750 30 0 30"
    )
    Path("labels/my site.txt").rename("labels/S.txt").write_text("274 0 1574 0 1574 30 274 30 ship")
    assert main(["merge", "tiles", "--out", "scenes", *options]) == 0
    assert read_detections("scenes").polygons.max() == pytest.approx(right)
    assert main([*EVAL, "--json", "s.json", *options]) == 0
    assert json.loads(Path("s.json").read_text())["AP75"] == ap


def test_a_second_merge_keeps_the_first_unless_it_is_the_same():
    merge = ["merge", "tiles", "--out", "scenes"]
    assert main(merge) == main(merge) == 0 and not list(Path("scenes").glob("before_*"))
    first = Path("scenes/Task1_ship.txt").read_text()
    Path("tiles/Task1_ship.txt").rename("tiles/Task1_plane.txt")
    assert main(merge) == 0
    assert read_detections("scenes").classes == ["plane"]
    assert [path.read_text() for path in Path("scenes").glob("before_*/*")] == [first]


@pytest.mark.parametrize(
    "arguments",
    [
        ["merge", "tiles", "--out", "labels/../tiles"],
        ["merge", "tiles", "--out", "new/../tiles"],
        ["merge", "links", "--out", "tiles"],
        ["merge", "tiles", "--out", "scenes", "--zip", "tiles/Task1_ship.txt"],
        ["merge", "tiles", "--out", "tiles/Task1_ship.txt"],
        ["merge", "tiles", "--out", "scenes", "--scenes", "."],
        ["merge", "nowhere", "--out", "scenes"],
        [*EVAL, "--json", "tiles/Task1_ship.txt"],
        [*EVAL, "--classes", "ship", "shpi"],
        ["eval", "labels", "--labels", "tiles"],
    ],
    ids=" ".join,
)
def test_a_mistake_gets_one_line_and_spares_the_input(arguments, capsys):
    Path("links").mkdir()
    Path("links/Task1_ship.txt").symlink_to("../tiles/Task1_ship.txt")
    assert main(arguments) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert Path("tiles/Task1_ship.txt").read_text() == TILES


@pytest.mark.parametrize(
    "command",
    [
        ["-m", "gmiou_mmrotate", "merge", "tiles", "--out", "scenes"],
        [Path(__file__).parents[2] / "tools" / "eval_dota.py", *EVAL[1:]],
    ],
    ids=["merge", "eval"],
)
def test_nothing_heavy_is_imported(command):
    run = [sys.executable, "-X", "importtime", *command]
    log = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}
    assert "numpy" in imported
    heavy = {"torch", "mmcv", "mmdet", "mmengine", "mmrotate", "numba", "cv2", "matplotlib"}
    assert not imported & heavy
