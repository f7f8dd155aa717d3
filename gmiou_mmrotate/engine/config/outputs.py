"""Where a test's scores, detections and pictures go."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.engine.config.nodes import is_type
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.evaluation.metric import DOTASceneMetric
from gmiou_mmrotate.evaluation.pictures import PicturesHook


def _metrics(cfg: Config, evaluator: str) -> list[Any]:
    metrics = cfg.get(evaluator) or []
    if isinstance(metrics, dict):
        metrics = metrics.get("metrics", metrics)
    return [metrics] if isinstance(metrics, dict) else list(metrics)


def scene_metric(cfg: Config, evaluator: str) -> Any:
    """The `DOTASceneMetric` among the metrics of `val_evaluator` or `test_evaluator`, or None."""
    return next((each for each in _metrics(cfg, evaluator) if is_type(each, DOTASceneMetric)), None)


def set_test_output(cfg: Config, out: str | None) -> list[Path]:
    """`out` is the folder for our metric, or a `.pkl` file for MMRotate's dump.

    Returns the folder that our metric will write to, if the config has it.
    """
    if out and out.endswith((".pkl", ".pickle")):
        dump = dict(type="mmdet.DumpDetResults", out_file_path=out)
        cfg.test_evaluator, out = [*_metrics(cfg, "test_evaluator"), dump], None
    if not (metric := scene_metric(cfg, "test_evaluator")):
        if out:
            raise GmiouError("--out DIR needs DOTASceneMetric as test_evaluator: name a .pkl file")
        return []
    metric["out_dir"] = out or metric.get("out_dir") or str(Path(cfg.work_dir) / "test")
    return [Path(metric["out_dir"])]


def draw_test_images(cfg: Config, show: bool, folder: str | None, seconds: float) -> None:
    hook = dict(type=PicturesHook, folder=folder, show=show, seconds=seconds)
    cfg.custom_hooks = [*(cfg.get("custom_hooks") or []), hook]
