"""Files that an earlier release wrote."""

import json
import shutil

import cv2
import numpy as np
import pytest

from gmiou_mmrotate import cli
from gmiou_mmrotate.dota.detections import read_detections
from gmiou_mmrotate.dota.framing import Framing


@pytest.fixture
def released(real_data):
    return real_data / "released" / "599aab3"


def gmiou(*arguments):
    return cli.main(list(map(str, arguments)))


def test_a_checkpoint_predicts_what_it_did(released, tmp_path):
    assert gmiou("predict", released / "epoch_5.pth", released / "scene", "--out", tmp_path) == 0
    now, then = (
        json.loads((folder / "json" / "scene0000.json").read_text())
        for folder in (tmp_path, released / "predicted")
    )
    assert now.keys() >= then.keys() and now["classes"] == then["classes"]
    now, then = ([row for row in each["detections"] if row["score"] > 0.5] for each in (now, then))
    assert [row["class"] for row in now] == [row["class"] for row in then] and len(then) > 10
    for key, tolerance in (("score", 1e-4), ("polygon", 0.05)):
        np.testing.assert_allclose(*([row[key] for row in e] for e in (now, then)), atol=tolerance)


@pytest.mark.parametrize("name", ["other", "scene0000"])
def test_a_prediction_folder_is_added_to(released, tmp_path, name):
    out = shutil.copytree(released / "predicted", tmp_path / "out", copy_function=shutil.copyfile)
    for folder in (out, out / "json"):
        folder.chmod(0o755)
    before = {path: path.read_text() for path in out.rglob("*.*")}
    image = cv2.imread(str(released / "scene" / "images" / "scene0000.png"))
    cv2.imwrite(str(tmp_path / f"{name}.png"), image[:160, :160])

    assert gmiou("predict", released / "epoch_5.pth", tmp_path / f"{name}.png", "--out", out) == 0

    assert all(path.read_text().startswith(text) for path, text in before.items())
    added = "other" if name == "other" else "scene0000_2"
    assert read_detections(out).images == ["scene0000", added]


def test_a_checkpoint_scores_on_its_split_folder(released, tmp_path):
    assert Framing.of_folder(released / "split", 160) == Framing(160, 160, gap=64)
    flags = "--data", released / "split", "--work-dir", tmp_path
    assert gmiou("test", "gmiou_retinanet_dcl_demo", released / "epoch_5.pth", *flags) == 0
    assert json.loads((tmp_path / "test" / "metrics.json").read_text())["AP50"] > 0.8
