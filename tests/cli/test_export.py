import json
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample

from gmiou_mmrotate import Detector, GmiouError, cli, ops
from gmiou_mmrotate.checkpoints.format import read_checkpoint, write_checkpoint
from gmiou_mmrotate.checkpoints.loading import load_model
from gmiou_mmrotate.dota.synthetic import draw_scene
from tests.stored import CLASSES, random_checkpoint, save_tiny
from tests.tiny import SIZE, tiny_config

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    cfg = tiny_config(**{"model.test_cfg.nms_pre": -1, "model.test_cfg.score_thr": 0.05})
    checkpoint = random_checkpoint(cfg)
    checkpoint["gmiou"]["threshold"] = 0.125
    write_checkpoint(checkpoint, folder / "model.pth")
    assert cli.main(["export", str(folder / "model.pth")]) == 0
    assert sorted(path.name for path in folder.iterdir()) == ["model.onnx", "model.pth"]
    return folder


def restate(folder, out, **changes):
    """A copy of the ONNX file with other metadata. `...` removes a key."""
    exported = onnx.load(folder / "model.onnx")
    stated = {entry.key: json.loads(entry.value) for entry in exported.metadata_props} | changes
    onnx.helper.set_model_props(exported, {k: json.dumps(v) for k, v in stated.items() if v != ...})
    onnx.save(exported, out / "model.onnx")
    return out / "model.onnx"


def scene(size=200):
    return draw_scene(np.random.default_rng(0), size)[0]


def assert_same(found, expected):
    assert found.class_ids.tolist() == expected.class_ids.tolist() and len(found) > 2
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(found.polygons, expected.polygons, atol=0.02)


def test_the_file_is_standard_onnx(folder):
    exported = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {""} and not exported.functions
    assert b"site-packages" not in (folder / "model.onnx").read_bytes()


def test_onnxruntime_alone_reproduces_the_model(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    stated = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (stated["classes"], stated["input_size"]) == (CLASSES, SIZE)
    assert (stated["nms_pre"], stated["max_per_img"], stated["min_bbox_size"]) == (-1, 20_000, 0)
    images = np.stack([draw_scene(np.random.default_rng(seed), SIZE)[0] for seed in range(3)])
    outputs = session.run(["boxes", "scores"], {"images": images})

    # The oracle is mmdet's own path, with its own preprocessor.
    model, _ = load_model(folder / "model.pth")
    samples = [DetDataSample(metainfo=dict(scale_factor=(1, 1))) for _ in images]
    inputs = list(torch.from_numpy(images).permute(0, 3, 1, 2))
    with torch.no_grad():
        results = model.test_step(dict(inputs=inputs, data_samples=samples))
    for boxes, scores, result in zip(*outputs, results, strict=True):
        rows, labels = np.nonzero(scores > stated["score_threshold"])
        boxes, scores, labels = map(torch.from_numpy, (boxes[rows], scores[rows, labels], labels))
        kept, expected = ops.nms(boxes, scores, stated["nms_iou"], labels), result.pred_instances
        assert labels[kept].tolist() == expected.labels.tolist() and len(kept) > 5
        torch.testing.assert_close(scores[kept], expected.scores, atol=1e-4, rtol=0)
        torch.testing.assert_close(boxes[kept], expected.bboxes, atol=1e-2, rtol=0)


@pytest.mark.parametrize("tiled", [True, False])
def test_the_manuals_examples_that_need_a_checkpoint(
    folder, tmp_path, monkeypatch, pytestconfig, tiled
):
    page = (pytestconfig.rootpath / "docs" / "predict.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    # The same network for tiles of 160 px, so that the image must be both padded and scaled.
    framing, checkpoint = dict(tile_size=160, tiled=tiled), read_checkpoint(folder / "model.pth")
    checkpoint["gmiou"].update(framing)
    write_checkpoint(checkpoint, tmp_path / "model.pth")
    restate(folder, tmp_path, **framing)
    cv2.imwrite("scene.png", draw_scene(np.random.default_rng(0), 160)[0][:128])
    names = {}
    for example in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    _, score, corners = max(names["detections"], key=lambda detection: detection[1])
    found = Detector("model.pth", "cpu")("scene.png")
    assert score == pytest.approx(found.scores[0], abs=1e-4)
    np.testing.assert_allclose(np.sort(corners, 0), np.sort(found.polygons[0], 0), atol=0.01)


@pytest.mark.filterwarnings("ignore:A tile has more boxes")
@pytest.mark.parametrize(
    ("framing", "limits", "options"),
    [
        ({}, {}, {}),
        (dict(tile_size=160), {}, dict(rates=[1, 2], min_score=0.1)),
        (dict(tile_size=250, tiled=False), {}, {}),
        (dict(input_size=80, tile_size=80), {}, {}),
        ({}, dict(nms_pre=4), {}),
        ({}, dict(max_per_img=2), {}),
        ({}, dict(min_bbox_size=25), {}),
        ({}, dict(class_agnostic=True), {}),
        ({}, dict(vote_iou=0.05), {}),
    ],
)
def test_a_detector_finds_the_same_in_both_files(folder, tmp_path, framing, limits, options):
    checkpoint = read_checkpoint(folder / "model.pth")
    checkpoint["gmiou"].update(framing)
    test_cfg = checkpoint["gmiou"]["model"]["test_cfg"]
    (test_cfg["nms"] if "class_agnostic" in limits else test_cfg).update(limits)
    write_checkpoint(checkpoint, tmp_path / "model.pth")
    found = Detector(restate(folder, tmp_path, **framing, **limits), **options)(scene())
    assert_same(found, Detector(tmp_path / "model.pth", "cpu", **options)(scene()))
    if limits:
        assert len(found) < len(Detector(folder / "model.onnx")(scene()))


@pytest.mark.parametrize("suffix", [".pth", ".onnx"])
def test_a_higher_min_score_moves_no_voted_box(folder, tmp_path, suffix):
    checkpoint = read_checkpoint(folder / "model.pth")
    checkpoint["gmiou"]["model"]["test_cfg"]["vote_iou"] = 0.3
    write_checkpoint(checkpoint, tmp_path / "model.pth")
    path = restate(folder, tmp_path, vote_iou=0.3).with_suffix(suffix)
    image = scene()[:96, :96]
    every = Detector(path, "cpu")(image)
    least = float(every.scores[2:4].mean())
    assert_same(Detector(path, "cpu", min_score=least)(image), every.select(every.scores > least))


def test_tiles_side_by_side_change_nothing(folder, monkeypatch):
    expected = Detector(folder / "model.onnx", batch_size=1)(scene())
    monkeypatch.setattr("gmiou_mmrotate.inference.runtimes.onnx.usable_cores", lambda: 3)
    assert_same(Detector(folder / "model.onnx")(scene()), expected)


def test_a_file_with_only_the_first_releases_metadata(folder, tmp_path):
    later = "gap bands class_agnostic threshold min_bbox_size nms_pre level_sizes max_per_img"
    detector = Detector(restate(folder, tmp_path, **dict.fromkeys(later.split(), ...)))
    assert detector.threshold is None
    assert_same(detector(scene()), Detector(folder / "model.pth", "cpu")(scene()))


def test_predict_needs_no_torch_and_keeps_the_threshold(folder, tmp_path):
    cv2.imwrite(str(tmp_path / "scene.png"), scene())
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "mmengine", "mmcv", "numba", "onnx"]))
from gmiou_mmrotate.cli import main
sys.exit(main())
"""
    arguments = "predict", folder / "model.onnx", tmp_path / "scene.png", "--out", tmp_path / "out"
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    record = json.loads((tmp_path / "out/json/scene.json").read_text())
    expected = Detector(folder / "model.pth", "cpu")(scene())
    assert [row["score"] for row in record["detections"]] == pytest.approx(
        expected.scores, abs=1e-4
    )
    assert record["settings"]["draw_score"] == 0.125


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        (dict(format=2), "upgrade"),
        (dict(classes=...), "did not write it"),
        (dict(classes=["one"]), "do not fit"),
        (dict(classes=["../a", "b", "c"]), "class"),
        (dict(input_size=4096), "do not fit"),
        (dict(tile_size=0), "damaged"),
        (dict(nms_iou=...), "damaged"),
        (dict(threshold="high"), "damaged"),
        (dict(nms_pre=None), "damaged"),
        (dict(bands=[1]), "damaged"),
    ],
)
def test_faulty_metadata(folder, tmp_path, changes, advice):
    with pytest.raises(GmiouError, match=rf"model\.onnx: .*{advice}"):
        Detector(restate(folder, tmp_path, **changes))


def test_what_onnx_cannot_do_is_refused(folder, tmp_path, capsys):
    cv2.imwrite(image := str(tmp_path / "scene.png"), scene())
    (tmp_path / "cut.onnx").write_bytes((folder / "model.onnx").read_bytes()[:5000])
    flags = dict(device="cuda", precision="bf16", config="a.py", **{"custom-imports": "json"})
    cases = [(folder / "model.onnx", f"--{name}={value}", name) for name, value in flags.items()]
    for model, flag, word in [*cases, (tmp_path / "cut.onnx", "--tta", "cannot load")]:
        assert cli.main(["predict", str(model), image, flag, "--out", str(tmp_path / "out")]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert word in line and not (tmp_path / "out").exists()


def test_the_checkpoint_is_not_overwritten(tmp_path, capsys):
    path = save_tiny(tmp_path)
    before = path.read_bytes()
    assert cli.main(["export", str(path), "--out", str(path)]) == 1
    assert "read and written" in capsys.readouterr().err and path.read_bytes() == before
