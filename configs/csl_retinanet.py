# A baseline: the same network with smooth L1, and its angle from circular smooth labels.
_base_ = "smooth_l1_retinanet.py"

model = dict(
    bbox_head=dict(
        angle_coder=dict(type="CSLAngleCoder"), loss_angle=dict(type="CSLLoss"), angle_source="code"
    )
)
