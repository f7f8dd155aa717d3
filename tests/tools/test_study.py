"""The training study's folders, search and records, and the peer's detections in the benchmark."""

import json
import math
import shutil

import cv2
import numpy as np
import pytest
from mmengine.dataset import pseudo_collate

from gmiou_mmrotate.dota.folders import open_folder
from gmiou_mmrotate.dota.synthetic import write_scenes
from tests.tiny import build_model, random_items, recipe_config
from tools.benchmarks import learning
from tools.benchmarks.learners import read_predictions
from tools.experiments import training
from tools.experiments.data import prepare
from tools.experiments.variants import VARIANTS


def test_no_test_image_is_trained_on_and_no_held_out_one_is_fitted(tmp_path):
    write_scenes(tmp_path / "set" / "train", 10, 96, seed=0)
    write_scenes(tmp_path / "set" / "test", 1, 96, seed=0)  # the first training scene again
    train, fit, held_out, _ = (
        set(open_folder(folder).images) for folder in prepare(tmp_path / "set", tmp_path / "out")
    )
    assert len(train) == 9 and "scene0000" not in train
    assert fit | held_out == train and held_out and not fit & held_out


@pytest.mark.parametrize("best", [0.5, 4, 8, 16])
def test_the_search_walks_to_the_best_weight(best):
    assert training.best_weight(lambda weight: -abs(math.log(weight / best)), 4) == best


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_has_a_finite_loss(name):
    cfg = recipe_config().model
    for setting, value in VARIANTS[name].head(VARIANTS[name].weight).items():
        cfg.bbox_head[setting] = value
    model = build_model(cfg)
    losses = model(
        **model.data_preprocessor(pseudo_collate(random_items([2, 1])), True), mode="loss"
    )
    assert all(0 < value < math.inf for value in losses.values())


def test_a_study_keeps_its_runs_and_does_not_repeat_them(tiny_data, tmp_path, monkeypatch, capsys):
    shutil.copytree(tiny_data / "scenes", tmp_path / "drawn")
    flags = f"--config gmiou_retinanet_demo --steps 2 --seeds 1 --results {tmp_path / 'runs'}"
    arguments = [str(tmp_path / "drawn"), *flags.split(), "--jobs", "2", "--variants", "KFIoU"]
    training.main(arguments)
    runs = [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]
    assert [run["search"] for run in runs] == [True] * (len(runs) - 1) + [False] and len(runs) > 3
    table = capsys.readouterr().out.partition("| Variant")[2]
    monkeypatch.setattr(training, "train", None)
    training.main(arguments)
    assert "| KFIoU |" in table and capsys.readouterr().out.endswith(table)


def test_the_peers_corners_are_scaled_by_the_images_width_and_height(tmp_path):
    (tmp_path / "images").mkdir()
    cv2.imwrite(str(tmp_path / "images" / "a.png"), np.zeros((100, 200), np.uint8))
    (tmp_path / "a.txt").write_text("1 0.1 0.1 0.5 0.1 0.5 0.4 0.1 0.4 0.9\n")
    found = read_predictions(tmp_path, tmp_path, ["car", "ship"])
    np.testing.assert_allclose(found.polygons, [[(20, 10), (100, 10), (100, 40), (20, 40)]])
    assert (found.class_ids.tolist(), found.scores.tolist()) == ([1], [0.9])


def test_the_benchmark_tunes_on_held_out_images_and_keeps_those_runs_apart(
    tmp_path, monkeypatch, capsys
):
    write_scenes(tmp_path / "set" / "train", 9, 96, seed=0)
    write_scenes(tmp_path / "set" / "test", 1, 96, seed=1)
    jobs = []

    def peer(yolo, model, settings, job):
        jobs.append((job.train.name, job.test.name, settings[-1]))
        return {"seconds": 60 * job.minutes, "AP50": len(jobs) / 10, "AP50:95": 0}

    monkeypatch.setattr(learning, "peer", peer)
    flags = f"{tmp_path}/set --results {tmp_path}/runs --plot {tmp_path}/plot.png --yolo yolo"
    for more in ("--minutes 1 --held-out", "--minutes 1", "--minutes 2 1"):
        capsys.readouterr()
        learning.main(f"{flags} --models --tuned batch=4 {more}".split())

    assert jobs == [("fit", "held_out", "batch=4"), *[("train", "test", "batch=4")] * 2]
    rows = [row.split(" | ")[1:3] for row in capsys.readouterr().out.splitlines()[2:]]
    assert rows == [["60", "20.0"], ["120", "30.0"]]
    assert cv2.imread(str(tmp_path / "plot.png")).std() > 0


@pytest.mark.parametrize("flags", ["--models ours resnet", "--tuned batch=4"])
def test_a_peer_that_cannot_run_is_refused(tmp_path, flags, capsys):
    with pytest.raises(SystemExit):
        learning.main([str(tmp_path), *flags.split()])
    assert "need --yolo" in capsys.readouterr().err


def test_the_legend_tells_tuned_curves_apart(monkeypatch):
    figures, scores = [], {"seconds": 60, "minutes": 1, "AP50": 0.5, "AP50:95": 0.2}
    monkeypatch.setattr(learning, "save_plot", lambda figure, _: figures.append(figure))
    learning.plot([{"model": name, **scores} for name in ("a: x=1", "a: x=2", "b: x=1")], None)
    assert [text.get_text() for text in figures[0].legends[0].texts] == ["a: x=1", "a: x=2", "b"]
