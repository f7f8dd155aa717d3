import json
import re

import cv2
import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample

from gmiou_mmrotate import Detector, cli, ops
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
    write_checkpoint(random_checkpoint(cfg), folder / "model.pth")
    assert cli.main(["export", str(folder / "model.pth")]) == 0
    assert sorted(path.name for path in folder.iterdir()) == ["model.onnx", "model.pth"]
    return folder


def test_the_file_is_standard_onnx(folder):
    exported = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {""} and not exported.functions
    assert b"site-packages" not in (folder / "model.onnx").read_bytes()


def test_onnxruntime_alone_reproduces_the_model(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    stated = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (stated["classes"], stated["input_size"]) == (CLASSES, SIZE)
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
    exported = onnx.load(folder / "model.onnx")
    for entry in filter(lambda entry: entry.key in framing, exported.metadata_props):
        entry.value = json.dumps(framing[entry.key])
    onnx.save(exported, "model.onnx")
    cv2.imwrite("scene.png", draw_scene(np.random.default_rng(0), 160)[0][:128])
    names = {}
    for example in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    _, score, corners = max(names["detections"], key=lambda detection: detection[1])
    found = Detector("model.pth", "cpu")("scene.png")
    assert score == pytest.approx(found.scores[0], abs=1e-4)
    np.testing.assert_allclose(np.sort(corners, 0), np.sort(found.polygons[0], 0), atol=0.01)


def test_the_checkpoint_is_not_overwritten(tmp_path, capsys):
    path = save_tiny(tmp_path)
    before = path.read_bytes()
    assert cli.main(["export", str(path), "--out", str(path)]) == 1
    assert "read and written" in capsys.readouterr().err and path.read_bytes() == before
