# The same network as gmiou_retinanet_dcl_ssdd, trained for the best detector.
_base_ = "gmiou_retinanet_dcl_ssdd.py"

model = dict(
    bbox_head=dict(loss_iou=dict(type="SkewIoULoss", loss_weight=2.0)),
    train_cfg=dict(assigner=dict(_delete_=True, type="RotatedAdaptiveAssigner", topk=27)),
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
# Longer, since rotation slows the start.
train_cfg = dict(max_epochs=36)
