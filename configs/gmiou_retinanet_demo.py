# The model of `gmiou demo`: the recipe on a network narrow enough to train from scratch on a CPU.
_base_ = "_base_/recipe.py"

model = dict(
    backbone=dict(
        type="mmdet.ResNet",
        depth=18,
        base_channels=16,
        stem_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        norm_eval=False,
    ),
    neck=dict(out_channels=32),
    bbox_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(strides=[8, 16]),
        loss_angle=dict(loss_weight=0.5),
    ),
)
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        data_root="work_dirs/demo/drawn/train", scale=1.0, window=96, windows_per_epoch=2000
    ),
)
val_dataloader = test_dataloader = dict(dataset=dict(data_root="work_dirs/demo/drawn/val"))

train_cfg = dict(max_epochs=6, val_interval=6)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=6e-3), paramwise_cfg=None)
randomness = dict(seed=0)
