"""An ONNX file of `gmiou export` under onnxruntime, with the threshold and NMS in NumPy."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from gmiou_mmrotate.dota.detections import Detections
from gmiou_mmrotate.dota.geometry.matching import Shapes, polygon_nms
from gmiou_mmrotate.dota.geometry.polygons import rectangle_corners
from gmiou_mmrotate.dota.merge.voting import vote
from gmiou_mmrotate.dota.tiles import PADDING
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.inference.runtimes import MOST_TILES, candidate_score
from gmiou_mmrotate.inference.runtimes.onnx_metadata import INPUT, OUTPUTS, Metadata
from gmiou_mmrotate.parallel import map_ahead, usable_cores


class OnnxRuntime:
    """A `Runtime` on the CPU. Given a tile for each core, it runs them side by side."""

    tier = "onnx"
    threads = 1

    def __init__(self, path: str | Path, min_score: float | None, batch_size: int | None) -> None:
        self._content, self._cores = Path(path).expanduser().read_bytes(), usable_cores()
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}
        try:
            session = self._session(self._cores)
            self._stated = stated = Metadata.of(session.get_modelmeta().custom_metadata_map)
            self._side = _input_side(session, stated)
        except GmiouError as error:
            raise GmiouError(f"{path}: {error}") from None
        self.classes: Sequence[str] = stated.classes
        self.framing, self.threshold = stated.framing, stated.threshold
        self.batch_size = batch_size or min(self._cores, MOST_TILES)
        self._min_score = candidate_score(stated.score_threshold, min_score, stated.vote_iou)

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        if threads not in self._sessions:
            options = onnxruntime.SessionOptions()
            # By default it would take every core of the host, whatever this process may use.
            options.intra_op_num_threads = threads
            # Between runs, the cores are needed for reading and merging.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            try:
                self._sessions[threads] = onnxruntime.InferenceSession(
                    self._content, options, providers=["CPUExecutionProvider"]
                )
            except Exception as error:  # its errors have no base class of their own
                cause = str(error).strip().partition("\n")[0][:200]
                raise GmiouError(f"onnxruntime cannot load it ({cause})") from error
        return self._sessions[threads]

    def stage(self, pixels: np.ndarray) -> np.ndarray:
        return pixels

    def detect(self, tiles: Sequence[np.ndarray], scales: Sequence[float]) -> list[Detections]:
        # The cores of one run wait for each other after every layer.
        at_once = self._cores if len(tiles) >= self._cores else 1
        run = partial(self._detect_one, self._session(self._cores // at_once))
        items = zip(tiles, scales, strict=True)
        return list(map(run, items) if at_once == 1 else map_ahead(run, items, at_once))

    def _detect_one(
        self, session: onnxruntime.InferenceSession, tile: tuple[np.ndarray, float]
    ) -> Detections:
        pixels, scale = tile
        if len(pixels) < self._side:  # The network takes a multiple of its largest stride.
            canvas = np.full((self._side, self._side, 3), PADDING, np.uint8)
            canvas[: len(pixels), : len(pixels)] = pixels
            pixels = canvas
        (boxes,), (scores,) = session.run(OUTPUTS, {INPUT: pixels[None]})
        anchors, labels = np.divmod(self._candidates(scores), scores.shape[1])
        boxes = boxes[anchors] / np.array([scale] * 4 + [1])
        wanted = boxes[:, 3] > self._stated.min_bbox_size
        boxes, scores, labels = boxes[wanted], scores[anchors, labels][wanted], labels[wanted]
        if self._stated.vote_iou < 1:
            rows, boxes, _ = vote(boxes, scores, labels, self._stated.vote_iou)
            scores, labels = scores[rows], labels[rows]
        columns = 0 * labels, labels, scores, rectangle_corners(boxes)
        return self._suppress(Detections(["tile"], list(self.classes), *columns))

    def _candidates(self, scores: np.ndarray) -> np.ndarray:
        """The flat indices of those (anchors, classes) scores that reach NMS."""
        rows, cap = np.flatnonzero(scores > self._min_score), self._stated.nms_pre
        if not 0 < cap < len(rows):
            return rows
        ends = np.cumsum(self._stated.level_sizes[:-1]) * scores.shape[1]
        levels = np.split(rows, rows.searchsorted(ends))
        if max(map(len, levels)) > cap:
            _report("nms_pre", cap)
        return np.concatenate([each[np.argsort(-scores.flat[each])[:cap]] for each in levels])

    def _suppress(self, found: Detections) -> Detections:
        stated = self._stated
        shapes = Shapes(
            found.polygons, found.image_ids if stated.class_agnostic else found.class_ids
        )
        kept = polygon_nms(shapes, np.argsort(-found.scores, kind="stable"), stated.nms_iou)
        if 0 < stated.max_per_img < len(kept):
            _report("max_per_img", stated.max_per_img)
            kept = kept[: stated.max_per_img]
        return found.select(kept)


def _input_side(session: onnxruntime.InferenceSession, stated: Metadata) -> int:
    shapes = {each.name: each.shape for each in (*session.get_inputs(), *session.get_outputs())}
    match [shapes.get(name) for name in (INPUT, *OUTPUTS)]:
        case [[_, int(side), _, 3], [_, _, 5], [_, _, classes]] if (
            side >= stated.framing.input_size and classes == len(stated.classes)
        ):
            return side
    raise GmiouError("its inputs and outputs do not fit its metadata: export it again")


def _report(setting: str, cap: int) -> None:
    warnings.warn(
        f"A tile has more boxes than the ONNX file's {setting}={cap:,} allows, so its lowest "
        "scores were dropped",
        stacklevel=1,
    )
