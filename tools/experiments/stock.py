"""MMRotate's detectors, cut down for a CPU, and the override that gives each one of our losses."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.config.nodes import type_name, typed_nodes
from gmiou_mmrotate.engine.saved_config import SavedConfig

DECODED, AS_KFIOU = dict(reg_decoded_bbox=True), dict(loss_bbox_type="kfiou")
# Name: (MMRotate's config, what its heads set beside `loss_bbox`).
DETECTORS = {
    "RetinaNet": ("rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py", DECODED),
    "FCOS": ("rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py", {}),
    "ATSS": ("rotated_atss/rotated-atss-le90_r50_fpn_1x_dota.py", {}),
    "RTMDet-R": ("rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py", {}),
    "Faster R-CNN": ("rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota.py", DECODED),
    "Oriented R-CNN": ("oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py", DECODED),
    "RoI Transformer": ("roi_trans/roi-trans-le90_r50_fpn_1x_dota.py", DECODED),
    "R3Det": ("r3det/r3det-oc_r50_fpn_1x_dota.py", AS_KFIOU),
    "S2ANet": ("s2anet/s2anet-le90_r50_fpn_1x_dota.py", AS_KFIOU),
}


def stock_config(name: str, loss: dict | None = None) -> Config:
    path, settings = DETECTORS[name]
    cfg = config.load_config(f"mmrotate::{path}")
    for head in box_heads(cfg) if loss else ():
        head.update(settings)
        head["loss_bbox"] = loss
    return cfg


def box_heads(cfg: Config) -> list[Any]:
    return [node for node in typed_nodes(cfg.model) if "num_classes" in node]


def cut_down(cfg: Config, width: int, proposals: int) -> Config:
    """The same detector with `width` channels in its neck and heads, and no pretrained weights."""
    model = cfg.model
    model.backbone.update(init_cfg=None, frozen_stages=-1, norm_eval=False)
    if type_name(model.backbone) == "CSPNeXt":
        model.backbone.widen_factor = width / 256
        model.neck.update(in_channels=[width, 2 * width, 4 * width], out_channels=width)
    else:
        model.backbone.update(depth=18, base_channels=width // 2)
        model.neck.update(in_channels=[width * 2**i // 2 for i in range(4)], out_channels=width)
    heads = [part for name, part in model.items() if "head" in name]
    sizes = dict.fromkeys(("in_channels", "out_channels", "feat_channels"), width)
    sizes.update(fc_out_channels=4 * width, stacked_convs=1)
    for node in typed_nodes(heads):
        node.update({name: sizes[name] for name in sizes.keys() & node.keys()})
        if type_name(node) in ("RotatedFCOSHead", "RotatedATSSHead"):
            node.norm_cfg = dict(type="GN", num_groups=4)
    if "rpn_head" in model:
        for settings in (model.train_cfg.rpn_proposal, model.test_cfg.rpn):
            settings.update(nms_pre=proposals, max_per_img=proposals)
        for node in typed_nodes(model.train_cfg.rcnn):
            node.update({"num": proposals // 2} if "num" in node else {})
    for stage in config.STAGES:
        cfg[f"{stage}_dataloader"].update(num_workers=0, persistent_workers=False)
    cfg.log_level = "WARNING"
    return cfg


def save(cfg: Config, path: Path) -> str:
    path.write_text(SavedConfig.of(cfg).pretty_text)
    return str(path)
