"""What `split` and `train` were told reaches `test`, `predict` and `export` unrepeated."""

import json
import shutil

import cv2
import numpy as np
import pytest

from gmiou_mmrotate import Detector, cli
from gmiou_mmrotate.checkpoints.format import Description, read_checkpoint
from gmiou_mmrotate.datasets import transforms
from gmiou_mmrotate.dota.bands import Bands
from gmiou_mmrotate.dota.framing import Framing, fit_square
from tests.tiny import tiny_config

CONVERSION = "--bands", 3, 2, 1, "--range", 0, 4000


def gmiou(*arguments):
    return cli.main(list(map(str, arguments)))


def split(scenes, out, *flags):
    folders = "--images", scenes / "images", "--labels", scenes / "labelTxt", "--out", out
    assert gmiou("split", *folders, "--size", 128, *flags) == 0


@pytest.fixture(scope="module")
def run(tiny_data, tmp_path_factory):
    """16-bit scenes, split at 128 px and trained at 192 by a config that says 96."""
    run = tmp_path_factory.mktemp("framing")
    shutil.copytree(tiny_data / "scenes" / "val", run / "scenes")
    for path in (run / "scenes" / "images").iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) * 8)
    split(run / "scenes", run / "train", "--gap", 0, *CONVERSION)
    split(run / "scenes", run / "val", "--gap", 48, *CONVERSION)
    tiny_config(run, run / "work", **{"train_cfg.max_epochs": 1}).dump(run / "config.py")
    assert gmiou("train", run / "config.py", "--size", 192) == 0
    shutil.copy(run / "work" / "epoch_1.pth", run / "model.pth")
    return run


@pytest.fixture
def shown(monkeypatch):
    """The images that `LoadScene` hands to the network."""
    images = []

    def spy(*arguments):
        images.append((fitted := fit_square(*arguments))[0])
        return fitted

    monkeypatch.setattr(transforms, "fit_square", spy)
    return images


def test_the_checkpoint_keeps_the_record(run):
    framing = Description.of(read_checkpoint(run / "model.pth")).framing
    assert framing == Framing(192, 128, gap=48, bands=Bands((3, 2, 1), (0, 4000)))


def test_testing_and_prediction_show_the_network_the_same_pixels(run, tmp_path, shown):
    assert gmiou("test", run / "config.py", run / "model.pth", "--work-dir", tmp_path) == 0
    detector = Detector(run / "model.pth", "cpu")
    scenes = sorted((run / "scenes" / "images").iterdir())
    cut = [step.pixels for step in detector._read(scenes, False) if isinstance(step, tuple)]
    assert {image.shape for image in shown} == {(192, 192, 3)} and len(shown) == 12
    assert sorted(map(np.ndarray.tobytes, cut)) == sorted(map(np.ndarray.tobytes, shown))


def test_unsplit_scenes_are_tested_with_the_trainings_scale_and_bands(run, tmp_path, shown):
    flags = "--data", run / "scenes", "--work-dir", tmp_path
    assert gmiou("test", run / "config.py", run / "model.pth", *flags) == 0
    stored = cv2.imread(str(run / "scenes" / "images" / "scene0000.png"), cv2.IMREAD_UNCHANGED)
    expected = cv2.resize(stored[..., ::-1] / 4000 * 255, (240, 240))
    np.testing.assert_allclose(shown[0], expected, atol=1.5)


def test_tiles_split_without_the_trainings_bands_are_refused(run, tmp_path, capsys):
    split(run / "scenes", tmp_path / "tiles", "--gap", 48)
    flags = "--data", tmp_path / "tiles", "--work-dir", tmp_path
    assert gmiou("test", run / "config.py", run / "model.pth", *flags) == 1
    assert "split it with --bands 3 2 1 --range 0 4000" in capsys.readouterr().err


def test_predict_converts_as_the_training_did_and_only_once(run, tiny_data, tmp_path):
    def conversion(image, *flags):
        assert gmiou("predict", run / "model.pth", image, "--out", tmp_path, *flags) == 0
        return json.loads((tmp_path / "json" / f"{image.stem}.json").read_text())["conversion"]

    scene = run / "scenes" / "images" / "scene0000.png"
    assert conversion(scene) == "bands (3, 2, 1) as RGB, values 0 to 4000 as 0 to 255"
    assert (
        conversion(scene, "--range", 0, 900)
        == "bands (3, 2, 1) as RGB, values 0 to 900 as 0 to 255"
    )
    assert conversion(tiny_data / "scenes" / "val" / "images" / "scene0001.png") is None
    tile = next((run / "val" / "images").iterdir())
    assert Framing(96, 96, bands=Bands((3, 2, 1))).bands_for(tile) == Bands()


def test_the_onnx_file_keeps_the_record(run, tmp_path, capfd):
    onnx = pytest.importorskip("onnx")
    assert gmiou("export", run / "model.pth", "--out", tmp_path) == 0
    printed = capfd.readouterr()
    assert len(printed.out.splitlines()) == 4 and not printed.err
    stated = {p.key: json.loads(p.value) for p in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert (stated["input_size"], stated["tile_size"], stated["gap"]) == (192, 128, 48)
    assert stated["bands"] == {"order": [3, 2, 1], "value_range": [0, 4000]}
