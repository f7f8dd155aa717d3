# The recipe on MobileNetV4 with half the neck and head, for the quickest prediction.
_base_ = "gmiou_retinanet_small.py"

model = dict(
    backbone=dict(
        name="mobilenetv4_conv_small",
        init_cfg=dict(checkpoint="hf://timm/mobilenetv4_conv_small.e2400_r224_in1k"),
    ),
    neck=dict(out_channels=32),
    bbox_head=dict(in_channels=32, feat_channels=32),
)
