# The recipe of docs/recipe.md, which lacks only a backbone. Each None is chosen from the labels.
_base_ = "runtime.py"

model = dict(
    type="GMIoURetinaNet",
    data_preprocessor=dict(
        type="mmdet.DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        boxtype2tensor=False,
    ),
    neck=dict(type="mmdet.FPN", out_channels=64, add_extra_convs="on_output"),
    bbox_head=dict(
        type="GMIoURetinaHead",
        num_classes=None,
        in_channels=64,
        feat_channels=64,
        stacked_convs=2,
        norm_cfg=dict(type="LevelBatchNorm"),
        anchor_generator=dict(
            type="FakeRotatedAnchorGenerator",
            angle_version="le90",
            scales=[3],
            ratios=[1.0],
            strides=None,
        ),
        bbox_coder=dict(type="LogCovarianceCoder"),
        loss_cls=dict(type="IoUFocalLoss", use_sigmoid=True),
        loss_bbox=dict(type="GMIoULoss", fun="sqrt", centre_term="mahalanobis", loss_weight=1.5),
        angle_coder=dict(type="QuarterPhaseCoder"),
        loss_angle=dict(type="PhaseLoss", loss_weight=0.2),
    ),
    train_cfg=dict(assigner=dict(type="RotatedAdaptiveAssigner", topk=9)),
    test_cfg=dict(score_thr=0.05, vote_iou=0.4, nms=dict(type="nms_rotated", iou_threshold=0.1)),
)

train_dataloader = dict(
    batch_size=None,
    num_workers=0,
    drop_last=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="RandomWindowDataset",
        data_root="data/ssdd/train",
        scale=None,
        window=None,
        rotate=None,
        turn_until=0.8,
        windows_per_epoch=4096,
        pipeline=[dict(type="mmdet.PackDetInputs")],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="DOTAFolderDataset",
        data_root="data/ssdd/test",
        test_mode=True,
        pipeline=[
            dict(type="LoadScene", size=None, square=False),
            dict(type="mmdet.PackDetInputs"),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="DOTASceneMetric")
test_evaluator = val_evaluator

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=10, val_interval=5)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2))),
    clip_grad=dict(max_norm=10, norm_type=2),
)
# With no end of its own, the decay lasts as long as the run.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=40),
    dict(type="PolyLR", power=0.8, by_epoch=False),
]
# Images are validated at their own shapes, and cuDNN would time its kernels anew for each.
env_cfg = dict(cudnn_benchmark=False)
