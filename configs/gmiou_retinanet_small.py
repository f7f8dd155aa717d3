# The recipe on ResNet-18, for a CPU: gmiou train gmiou_retinanet_small --data DIR --minutes 10
_base_ = "_base_/recipe.py"

model = dict(
    backbone=dict(
        type="TimmBackbone",
        name="resnet18",
        frozen_stride=4,
        max_stride=16,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    )
)
optim_wrapper = dict(
    optimizer=dict(type="MuonAdamW"),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3))),
)
