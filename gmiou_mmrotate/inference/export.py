"""A checkpoint as ONNX, from pixels to decoded boxes and scores."""

import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from gmiou_mmrotate.checkpoints.format import Description
from gmiou_mmrotate.checkpoints.loading import last_head, load_model
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.network import Network
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.fast.support import inference_obstacle
from gmiou_mmrotate.files import write_atomically
from gmiou_mmrotate.inference.runtimes.onnx_metadata import INPUT, OUTPUTS, Metadata
from gmiou_mmrotate.models.head import GMIoURetinaHead
from gmiou_mmrotate.models.overrides import overridden
from gmiou_mmrotate.models.postprocess import Thresholds
from gmiou_mmrotate.outputs import spare_inputs

OPSET = 18


class _EveryAnchor(nn.Module):
    """Normalisation, the network and decoding: all that has a fixed shape."""

    anchors: Tensor

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model = model
        self.network = Network(model, FastSettings("fp32"))
        self.size = size + -size % self.network.padding.divisor
        head = model.bbox_head
        sizes = head.map_sizes(self.size, self.size)
        self.register_buffer("anchors", head.anchors(sizes, torch.device("cpu")))
        self.level_sizes = head.level_sizes(sizes)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.bbox_head
        logits, offsets, angles = head.flatten(*self.network(images.float().permute(0, 3, 1, 2)))
        boxes = head.decode(
            self.anchors.expand(offsets.shape[0], -1, -1).flatten(0, 1),
            offsets.flatten(0, 1),
            None if angles is None else angles.flatten(0, 1),
        )
        return boxes.reshape(-1, len(self.anchors), 5), logits.sigmoid()


def export_onnx(checkpoint: str | Path, out: str | Path) -> dict[str, str]:
    """Write one ONNX file, once onnxruntime has reproduced the model with it.

    Returns a line on each of its inputs and outputs, as the file also has them.
    """
    out = Path(out)
    spare_inputs([Path(checkpoint)], [out])
    model, description = load_model(checkpoint)
    if not isinstance(last_head(model), GMIoURetinaHead):
        raise GmiouError(
            f"only a model with GMIoURetinaHead exports: run gmiou predict {checkpoint}"
        )
    skipped = inference_obstacle(model) or overridden(
        model.bbox_head, GMIoURetinaHead, ["predict_by_feat"]
    )
    if skipped:
        raise GmiouError(
            f"an ONNX file would leave out {skipped}: it holds the preprocessor's normalisation, "
            "extract_feat, and the head's forward and decode"
        )
    module = _EveryAnchor(model, description.framing.input_size).eval()
    shape = (2, module.size, module.size, 3)
    images = torch.randint(
        256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    exported = _trace(module, images)
    signature = _annotate(exported, module, description)
    content = exported.SerializeToString()
    _require_same_results(content, module, images[:1])
    write_atomically(out, content)
    return signature


def _trace(module: _EveryAnchor, images: Tensor) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        path = str(Path(folder) / "model.onnx")
        try:
            torch.onnx.export(
                module,
                (images,),
                path,
                input_names=[INPUT],
                output_names=OUTPUTS,
                dynamic_axes={name: {0: "batch"} for name in (INPUT, *OUTPUTS)},
                opset_version=OPSET,
                verbose=False,
            )
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise GmiouError(f"a layer of this model has no ONNX form: {cause}") from error
        exported = onnx.load(path)
    for node in exported.graph.node:
        if node.domain not in ("", "ai.onnx"):
            raise GmiouError(f"this model needs {node.op_type}, which is no standard ONNX operator")
        # These hold stack traces, with the paths of this installation.
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    return exported


def _annotate(exported: onnx.ModelProto, module: _EveryAnchor, trained: Description) -> dict:
    size, count = module.size, len(module.anchors)
    limits = Thresholds.parse(module.model.bbox_head.test_cfg)
    signature = {
        "images": f"uint8 (batch, {size}, {size}, 3), BGR, not normalised",
        "boxes": f"float32 (batch, {count}, 5): cx, cy, w, h in px, then radians clockwise",
        "scores": f"float32 (batch, {count}, {len(trained.classes)}), before any threshold or NMS",
    }
    for value in (*exported.graph.input, *exported.graph.output):
        value.doc_string = signature[value.name]
    stated = Metadata(
        trained.classes,
        trained.framing,
        score_threshold=limits.score_thr,
        nms_iou=limits.iou_threshold,
        class_agnostic=limits.class_agnostic,
        threshold=trained.threshold,
        min_bbox_size=limits.min_bbox_size,
        nms_pre=limits.nms_pre,
        level_sizes=module.level_sizes,
        max_per_img=limits.max_per_img,
        vote_iou=limits.vote_iou,
    )
    onnx.helper.set_model_props(exported, stated.to_properties())
    return signature


def _require_same_results(content: bytes, module: _EveryAnchor, images: Tensor) -> None:
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    boxes, scores = map(torch.from_numpy, session.run(None, {INPUT: images.numpy()}))
    with torch.no_grad():
        true_boxes, true_scores = module(images)
    # Rounding may flip a bit of an angle's code at a few anchors.
    close = torch.isclose(boxes, true_boxes, rtol=1e-3, atol=1e-2).all(-1)
    if close.float().mean() < 0.99 or not torch.allclose(scores, true_scores, atol=1e-3):
        raise GmiouError("onnxruntime does not reproduce this model, so no file was written")
