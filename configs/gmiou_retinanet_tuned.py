# The recipe on ResNet-50, for a GPU: gmiou train gmiou_retinanet_tuned --data DIR
_base_ = "_base_/recipe.py"

model = dict(
    backbone=dict(
        type="mmdet.ResNet",
        depth=50,
        frozen_stages=1,
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    neck=dict(out_channels=256),
    bbox_head=dict(in_channels=256, feat_channels=256, stacked_convs=4),
)

train_dataloader = dict(
    batch_size=8,
    num_workers=8,
    persistent_workers=True,
    dataset=dict(window=(384, 640), cell=128, windows_per_epoch=2048),
)
# On a GPU, inputs of one shape are quicker than smaller ones of many shapes.
val_dataloader = test_dataloader = dict(
    batch_size=8,
    num_workers=8,
    dataset=dict(pipeline=[dict(type="LoadScene", size=None), dict(type="mmdet.PackDetInputs")]),
)
env_cfg = dict(cudnn_benchmark=True)

train_cfg = dict(max_epochs=36, val_interval=4)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))
)
_base_.param_scheduler[0].end = 200
custom_hooks = [dict(type="EMAHook", ema_type="FusedEMA")]
