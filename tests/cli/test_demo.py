"""`gmiou demo`, whole: a model learns from scratch, and is scored against the true labels."""

import json

import cv2
import torch

from gmiou_mmrotate import Detector
from gmiou_mmrotate.dota.labels import read_label_folder
from gmiou_mmrotate.dota.scoring import score
from gmiou_mmrotate.dota.synthetic import write_scenes
from tests.jobs import gmiou


def test_the_demo_learns_its_objects_and_the_angles_of_its_squares(tmp_path):
    threads = torch.get_num_threads()
    assert gmiou("demo", "--out", tmp_path / "demo") == 0
    torch.set_num_threads(threads)
    scores = json.loads((tmp_path / "demo" / "metrics.json").read_text())
    # Squares at a random angle have an IoU of 0.71 to 1, so about half would miss 0.75.
    assert scores["AP50:95"] > 0.75 and scores["per_class"]["building"]["AP75"] > 0.85
    assert cv2.imread(str(tmp_path / "demo" / "detections.png")).shape[1] == 544

    # The checkpoint alone does as well on a new scene, which takes several tiles.
    write_scenes(tmp_path, count=1, size=800, seed=99)
    detector = Detector(tmp_path / "demo" / "epoch_6.pth", "cpu")
    found = detector(tmp_path / "images" / "scene0000.png")
    assert score(found, read_label_folder(tmp_path / "labelTxt")).to_json()["AP50:95"] > 0.7


def test_a_folder_with_other_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert gmiou("demo", "--out", tmp_path) == 1
    assert "holds other files" in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 1
