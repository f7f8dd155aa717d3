# The default: GMIoU, and DCL for the angle of near-square objects.
_base_ = "gmiou_retinanet.py"

model = dict(
    bbox_head=dict(
        angle_coder=dict(type="DCLCoder", bits=8, code="gray"),
        loss_angle=dict(type="DCLLoss", loss_weight=0.5),
        angle_source="aspect",
    )
)
