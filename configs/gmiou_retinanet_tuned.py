# The same network as gmiou_retinanet_dcl_ssdd, trained for the best detector.
_base_ = "gmiou_retinanet_dcl_ssdd.py"

model = dict(
    bbox_head=dict(loss_iou=dict(type="SkewIoULoss", loss_weight=2.0)),
    train_cfg=dict(assigner=dict(_delete_=True, type="RotatedAdaptiveAssigner")),
)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            *_base_.train_dataloader.dataset.pipeline[:-1],
            dict(type="RandomRotate", prob=0.5, img_border_value=(104, 116, 124)),
            dict(type="mmdet.PackDetInputs"),
        ]
    )
)
custom_hooks = [dict(type="EMAHook", ema_type="FusedEMA")]

optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-4, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=200),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, convert_to_iter_based=True),
]
