import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio.shutil
from PIL import Image

from gmiou_mmrotate.cli import main
from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.dota.images import read_image
from gmiou_mmrotate.dota.split import split_scenes, splitter
from gmiou_mmrotate.dota.split.tile_files import write_tile
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import claim
from tests.dota.raster_files import write_tiff

TOOL = Path(__file__).parents[2] / "tools/split_dota.py"
PIXELS = np.random.default_rng(0).integers(0, 64, (100, 160, 3), np.uint8)
PLANE = "10 10 50 10 50 30 10 30 plane 0\n"


@pytest.fixture(autouse=True)
def scenes(tmp_path, monkeypatch):
    """Two scenes of two tiles each, in a working folder with an awkward name."""
    for name in ("images", "labelTxt"):
        (tmp_path / "données [1]" / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "données [1]")
    add_scene("a")
    add_scene("b é.1")


def add_scene(name, pixels=PIXELS, labels=PLANE, suffix=".png"):
    cv2.imencode(suffix, pixels)[1].tofile(f"images/{name}{suffix}")
    Path(f"labelTxt/{name}.txt").write_text(labels)


def arguments(*more, out="out"):
    inputs = ["--images", "images", "--labels", "labelTxt"]
    return ["split", *inputs, "--out", out, "--size", "100", "--gap", "20", *more]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_tiles_equal_mmrotates_on_real_scenes(real_data):
    dota = real_data / "dota"
    for out, case in json.loads((dota / "expected_tiles.json").read_text()).items():
        options = case["size"], case["gap"], case["rates"]
        split_scenes(dota / "images", dota / "labelTxt", Path(out), *options)
        folder = open_folder(out)
        assert folder.images.keys() == case["tiles"].keys()
        for name, tile in case["tiles"].items():
            assert hashlib.sha256(read_image(folder.images[name])).hexdigest() == tile["sha256"]
            assert len(folder.labels[name].read_text().splitlines()) >= tile["objects"]


@pytest.mark.parametrize(
    "flags", [[], ["--compress"], ["--save-ext", "bmp"], ["--save-ext", ".tif"]]
)
def test_the_folder_holds_lossless_tiles_and_labels(flags):
    assert main(arguments(*flags)) == 0
    folder = open_folder("out")
    assert list(folder.images) == [f"{s}__100__{x}___0" for s in ("a", "b é.1") for x in (0, 60)]
    with Image.open(folder.images["a__100__60___0"]) as tile:
        assert (np.asarray(tile) == PIXELS[:, 60:, ::-1]).all()
    assert (read_image(folder.images["a__100__0___0"]) == PIXELS[:, :100]).all()
    assert [path.read_text() for path in folder.labels.values()] == [PLANE, "", PLANE, ""]
    assert contents(folder.scene_labels) == contents("labelTxt")


def test_whatever_is_left_out_or_rescued_is_reported(capsys):
    rows = ["0 0 160 0 160 9 0 9", "10 10 50 10 50 10 10 10", "200 0 260 0 260 9 200 9"]
    add_scene("a", labels="".join(f"{row} ship\n" for row in rows))
    Path("labelTxt/b é.1.txt").rename("labelTxt/stray.txt")
    assert main(arguments()) == 0
    report = capsys.readouterr().out
    for words in ("fit no tile", "have no area", "lie outside"):
        assert f"1 object(s) {words}" in report
    assert "b é.1.png" in report and "stray.txt" in report
    assert list(contents("out/scene_labels")) == ["a.txt"]


def test_converted_scenes_are_stated(capsys):
    add_scene("deep", PIXELS.astype(np.uint16) * 4)
    assert main(arguments("--range", "0", "1020", "--bands", "1")) == 0
    assert "band 1 as grey, values 0 to 1020" in capsys.readouterr().out
    assert (read_image("out/images/deep__100__0___0.png") == PIXELS[:, :100, 2:]).all()
    assert "deep" in json.loads(Path("out/split.json").read_text())["conversions"]


def test_tiles_with_no_data_and_no_objects_are_left_out(capsys):
    values = np.full((3, 100, 260), 255, np.uint8)
    values[..., 200:] = PIXELS[:, :60].transpose(2, 0, 1)
    write_tiff(Path("images/map.tif"), values, nodata=255)
    Path("images/notes.gif").touch()
    for labels, starts in ((PLANE, [0, 160]), ("", [160])):
        Path("labelTxt/map.txt").write_text(labels)
        assert main(arguments()) == 0
        report, folder = capsys.readouterr().out, open_folder("out")
        assert f"{3 - len(starts)} tile(s) have no data" in report
        assert "1 file(s) of no known image type: 'notes.gif'" in report
        assert list(folder.images)[4:] == [f"map__100__{x}___0" for x in starts]
        assert not folder.unpaired


def test_a_vrts_tiles_are_made_again_when_its_source_changes():
    source = write_tiff(Path("part.tif"), np.full((3, 100, 100), 1, np.uint8))
    rasterio.shutil.copy(source, "images/map.vrt", driver="VRT")
    Path("labelTxt/map.txt").touch()
    for value in (2, 3):
        write_tiff(source, np.full((3, 100, 100), value, np.uint8))
        os.utime(source, (value, value))
        assert main(arguments()) == 0
        assert (read_image("out/images/map__100__0___0.png") == value).all()


def test_bad_scenes_are_named_and_the_rest_are_split(capsys):
    for name in ("cut", "empty", "link", "x\\..\\y"):
        add_scene(name)
    os.truncate("images/cut.png", 5000)
    os.truncate("images/empty.png", 0)
    Path("images/link.png").unlink()
    Path("images/link.png").symlink_to("gone")
    add_scene("yolo", labels="0 .1 .1 .5 .1 .5 .3 .1 .3\n")
    assert main(arguments()) == 1
    errors = capsys.readouterr().err
    for words in ("cut.png", "empty.png", "link.png", "yolo.txt, line 1", "5 scene(s) not split"):
        assert words in errors
    folder = open_folder("out")
    assert (len(folder.images), len(folder.failed), folder.unpaired) == (4, 5, [])

    add_scene("cut")
    for name in ("empty", "link", "x\\..\\y", "yolo"):
        Path(f"images/{name}.png").unlink()
    assert main(arguments()) == main(arguments(out="fresh")) == 0
    assert contents("out") == contents("fresh")


def test_a_second_run_redoes_only_what_changed(capsys):
    Path("out").mkdir()
    main(arguments())
    kept = Path("out/images/b é.1__100__0___0.png").stat()
    add_scene("a", PIXELS[:, :150])
    Path("labelTxt/b é.1.txt").write_text(PLANE.replace("plane", "ship"))
    os.truncate("out/images/b é.1__100__60___0.png", 0)
    assert main(arguments()) == main(arguments(out="fresh")) == 0
    assert contents("out") == contents("fresh")
    assert Path("out/images/b é.1__100__0___0.png").stat().st_mtime_ns == kept.st_mtime_ns
    assert "1 tile(s) were there already" in capsys.readouterr().out

    assert main(arguments("--compress")) == 0
    assert Path("out/images/b é.1__100__0___0.png").stat().st_size < 0.95 * kept.st_size


@pytest.mark.parametrize(
    ("flags", "remove", "message"),
    [
        (["--gap", "30"], None, "[[100, 20]], not [[100, 30]]"),
        (["--bands", "1"], None, "made with bands"),
        ([], "images/a.png", "other scenes ('a')"),
        ([], "out/split.json", "not made by gmiou split"),
        (["--labels", "out/scene_labels"], None, "both read and written"),
    ],
)
def test_other_tiles_are_neither_mixed_in_nor_deleted(capsys, flags, remove, message):
    main(arguments())
    if remove:
        Path(remove).unlink()
    before = contents("out")
    assert main(arguments(*flags)) == 1
    assert message in capsys.readouterr().err and contents("out") == before


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_split_stopped_halfway_and_run_again_equals_an_unbroken_one(stop):
    add_scene("large", np.tile(PIXELS, (20, 12, 1)))
    process = subprocess.Popen(
        [sys.executable, TOOL, *arguments()[1:]],
        stderr=subprocess.PIPE,
        # A shell starts its background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and len(list(Path("out").glob("images/*.png"))) < 50:
        time.sleep(0.001)
    process.send_signal(stop)
    errors = process.communicate()[1]
    with pytest.raises(GmiouError, match="did not finish"):
        open_folder("out")
    if stop == signal.SIGINT:
        assert (process.returncode, errors) == (130, b"gmiou: interrupted\n")
        assert not list(Path("out").rglob("*.partial"))
    assert main(arguments()) == main(arguments(out="unbroken")) == 0
    assert contents("out") == contents("unbroken")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_fault_in_writing_is_one_line_and_leaves_no_partial_file(monkeypatch, capsys, code):
    real_open = Path.open

    def failing_open(path, mode="r", *args, **kwargs):
        file = real_open(path, mode, *args, **kwargs)
        if "w" in mode and "60___0.png" in path.name:
            file.close()
            raise OSError(code, os.strerror(code))
        return file

    monkeypatch.setattr(Path, "open", failing_open)
    assert main(arguments()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(f"60___0.png: {os.strerror(code)}")
    assert not list(Path("out").rglob("*.partial"))
    with pytest.raises(GmiouError, match="did not finish"):
        open_folder("out")


@pytest.mark.parametrize(("memory", "at_once"), [("1", 2), ("1e-6", 1)])
def test_scenes_are_cut_side_by_side_as_far_as_memory_allows(monkeypatch, memory, at_once):
    together, cutting, counts = threading.Barrier(at_once, timeout=20), set(), []

    def slow_write(path, *rest):
        if path.stem.endswith("__0___0"):
            cutting.add(path)
            together.wait()
            time.sleep(0.02)
            counts.append(len(cutting))
            cutting.remove(path)
        return write_tile(path, *rest)

    monkeypatch.setattr(splitter, "write_tile", slow_write)
    assert main(arguments("--workers", "2", "--memory", memory)) == 0
    assert max(counts) == at_once


def test_a_second_split_into_a_folder_in_use_is_refused(capsys):
    with claim(Path("out")):
        assert main(arguments()) == 1
    assert "another gmiou command" in capsys.readouterr().err and not contents("out")


def test_the_released_folder_opens_and_resumes(real_data):
    released = real_data / "released/599aab3"
    for name in ("scene", "split"):
        shutil.copytree(released / name, name)
    folder = open_folder("split")
    assert (len(folder.images), folder.tile_sizes) == (25, {160})
    stamp = json.loads(Path("split/split.json").read_text())["sources"]["scene0000"]
    os.utime("scene/images/scene0000.png", ns=(int(stamp.split()[1].removeprefix("mtime=")),) * 2)
    lost = folder.images["scene0000__160__96___96"]
    pixels = read_image(lost)
    lost.unlink()
    summary = split_scenes("scene/images", "scene/labelTxt", "split", 160, 64, compress=True)
    assert summary.counts["reused"] == 24 and (read_image(lost) == pixels).all()


def test_the_flags_and_json_of_img_split():
    options = {
        "nproc": 10,
        "img_dirs": ["images/"],
        "ann_dirs": None,
        "sizes": [128, 64],
        "gaps": [0, 16],
        "rates": [1.0],
        "img_rate_thr": 0.6,
        "iof_thr": 0.7,
        "no_padding": False,
        "padding_value": [7],
        "save_dir": "not this",
        "save_ext": ".png",
    }
    Path("base.json").write_text(json.dumps(options), encoding="utf-8-sig")
    assert main(["split", "--base-json", "base.json", "--save-dir", "out"]) == 0
    folder = open_folder("out")
    assert len(folder.images) == 2 * (2 + 6) and folder.labels == {}
    assert (read_image(folder.images["a__128__32___0"])[100:] == 7).all()
    assert main(["split", "--base-json", "base.json", "--no-padding"]) == 0
    assert read_image("not this/images/a__128__32___0.png").shape == (100, 128, 3)
    Path("base.json").write_text(json.dumps({**options, "gasp": [8]}))
    assert main(["split", "--base-json", "base.json", "--out", "typo"]) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gap", "100"], "gap must be"),
        (["--size", "64", "128"], "one gap for each size"),
        (["--workers", "0"], "--workers"),
        (["--bands", "1", "2"], "--bands"),
        (["--save-ext", "/../x"], "tiles can be"),
        (["--images", "nowhere"], "nowhere: No such file"),
        (["--labels", "images"], "no .txt label files"),
        (["--dota", "."], "either --images"),
        (["--base-json", "labelTxt/a.txt"], "a.txt: Extra data"),
    ],
)
def test_bad_options_write_nothing(capsys, flags, message):
    assert main(arguments(*flags)) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_whole_download_without_torch():
    for subset in ("train", "val", "test"):
        Path("DOTA", subset).mkdir(parents=True)
        Path("DOTA", subset, "images").symlink_to(Path("images").resolve())
        if subset != "test":
            Path("DOTA", subset, "labelTxt-v1.0").symlink_to(Path("labelTxt").resolve())
    command = [sys.executable, "-X", "importtime", TOOL, "--dota", "DOTA", "--out", "out"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "cv2" in imported and not imported & {"torch", "mmengine", "numba", "rasterio"}
    folders = [open_folder(f"out/{subset}") for subset in ("train", "val", "test")]
    assert [(len(f.images), len(f.labels)) for f in folders] == [(2, 2), (2, 2), (2, 0)]
