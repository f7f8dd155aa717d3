"""What each training study compares: for each variant, its changes to the study's config."""

from typing import Any

Changes = dict[str, Any]

HEAD = "model.bbox_head"
NO_CODE = {f"{HEAD}.angle_coder": None, f"{HEAD}.loss_angle": None}

# ResNet-18 and a narrow FPN, for a short run.
SMALL = {
    "train_cfg.max_epochs": 12,
    "model.backbone.depth": 18,
    "model.backbone.init_cfg.checkpoint": "hf://timm/resnet18.tv_in1k",
    "model.neck.in_channels": [64, 128, 256, 512],
    "model.neck.out_channels": 128,
    f"{HEAD}.in_channels": 128,
    f"{HEAD}.feat_channels": 128,
}
# For a CPU: the demo's head on three stages of ResNet-18.
CUT_DOWN = {
    "config": "gmiou_retinanet_dcl_demo",
    "size": 96,
    "model.backbone": dict(
        base_channels=64,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        frozen_stages=1,
        norm_eval=True,
        init_cfg=dict(_delete_=True, type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    "model.neck": dict(in_channels=[128, 256], start_level=0, add_extra_convs=False),
    "model.test_cfg.nms_pre": 50,
    "optim_wrapper.optimizer.lr": 1e-3,
    "train_cfg.max_epochs": 3,
}


def _box_loss(name: str, weight: float, **options: Any) -> Changes:
    loss = dict(_delete_=True, type=name, loss_weight=weight, **options)
    return {**NO_CODE, f"{HEAD}.loss_bbox": loss}


def _dcl(code: str, **options: Any) -> Changes:
    return {f"{HEAD}.angle_coder.code": code, f"{HEAD}.loss_angle": options}


BOX_LOSSES = {
    "Smooth L1": _box_loss("mmdet.SmoothL1Loss", 1.0, beta=1 / 9),
    "KFIoU": _box_loss("KFIoULoss", 5.0),
    "GMIoU": _box_loss("GMIoULoss", 5.0),
    "GMIoU, Eq. 11 at weight 1": _box_loss("GMIoULoss", 1.0, normalize=False),
    "GMIoU, mixture, root": _box_loss("GMIoULoss", 2.0, variant="mixture", fun="sqrt"),
    "GMIoU, centred, root": _box_loss("GMIoULoss", 2.0, variant="centred", fun="sqrt"),
    "GWD": _box_loss("GaussianLoss", 5.0, loss_type="gwd"),
    "KLD": _box_loss("GaussianLoss", 5.5, loss_type="kld", tau=1.0, sqrt=False),
    "ProbIoU": _box_loss("GaussianLoss", 2.0, loss_type="probiou"),
    "Exact IoU, DIoU penalty": _box_loss("SkewIoULoss", 2.0, penalty="diou"),
    "PIoU": _box_loss("PIoULoss", 1.0),
}
ANGLE_CODES = {
    "GMIoU + Gray DCL": _dcl("gray"),
    "GMIoU + Gray DCL, its angle alone": {**_dcl("gray"), f"{HEAD}.angle_source": "code"},
    "GMIoU + hybrid DCL": _dcl("hybrid"),
    "GMIoU + hybrid DCL, square focus": _dcl("hybrid", square_focus=2.0),
    "GMIoU + CSL": {
        f"{HEAD}.angle_coder": dict(_delete_=True, type="CSLAngleCoder"),
        f"{HEAD}.loss_angle": dict(_delete_=True, type="CSLLoss"),
    },
}

_ROTATION = dict(type="RandomRotate", prob=0.5, img_border_value=(104, 116, 124))
_ADDITIONS = {
    "+ rotation": {"augment": _ROTATION},
    "+ adaptive assigner": {
        "model.train_cfg.assigner": dict(_delete_=True, type="RotatedAdaptiveAssigner", topk=27)
    },
    "+ weight average": {"custom_hooks": [dict(type="EMAHook", ema_type="FusedEMA")]},
    "+ exact-IoU term": {f"{HEAD}.loss_iou": dict(type="SkewIoULoss", loss_weight=2.0)},
}
RECIPE = {
    "SGD": {
        "optim_wrapper.optimizer": dict(
            _delete_=True, type="SGD", lr=0.005, momentum=0.9, weight_decay=1e-4
        )
    },
    "AdamW": {},
    **_ADDITIONS,
    "+ all four": {key: value for each in _ADDITIONS.values() for key, value in each.items()},
}
