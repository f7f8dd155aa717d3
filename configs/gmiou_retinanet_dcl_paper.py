# The paper as printed: ResNet-152, its Eq. 11 at weight 1, and DCL's angle alone.
_base_ = "gmiou_retinanet_dcl.py"

model = dict(
    backbone=dict(depth=152, init_cfg=dict(checkpoint="hf://timm/resnet152.tv_in1k")),
    bbox_head=dict(loss_bbox=dict(normalize=False, loss_weight=1.0), angle_source="code"),
)
