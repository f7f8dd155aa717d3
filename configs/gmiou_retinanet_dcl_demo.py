# The paper's detector, narrow enough to train from scratch on a CPU, on `gmiou demo`'s tiles.
_base_ = "gmiou_retinanet_dcl.py"

model = dict(
    backbone=dict(depth=18, base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None),
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=48, num_outs=3),
    bbox_head=dict(
        num_classes=3,
        in_channels=48,
        feat_channels=48,
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        anchor_generator=dict(octave_base_scale=2.5, strides=[8, 16, 32]),
    ),
)

# LoadScene's size, in each of the inherited pipelines.
_base_.train_dataloader.dataset.pipeline[1].size = 160
_base_.val_dataloader.dataset.pipeline[0].size = 160
_base_.test_dataloader.dataset.pipeline[0].size = 160

metainfo = dict(classes=("building", "truck", "barge"))
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(data_root="work_dirs/demo/split/train", metainfo=metainfo),
)
val_dataloader = test_dataloader = dict(
    num_workers=0,
    dataset=dict(data_root="work_dirs/demo/split/val", metainfo=metainfo),
)

train_cfg = dict(max_epochs=6, val_interval=6)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.003, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, convert_to_iter_based=True),
]
randomness = dict(seed=0)
fast = dict(compile=False)
