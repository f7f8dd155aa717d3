# MMRotate's rotated RetinaNet, with our head and assigner. It lacks only a box loss.
model = dict(
    type="mmdet.RetinaNet",
    data_preprocessor=dict(
        type="mmdet.DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        boxtype2tensor=False,
    ),
    backbone=dict(
        type="mmdet.ResNet",
        depth=50,
        frozen_stages=1,
        norm_eval=True,
        # torchvision's ImageNet weights. A local file or torchvision://resnet50 works as well.
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    neck=dict(
        type="mmdet.FPN",
        in_channels=[256, 512, 1024, 2048],
        out_channels=256,
        start_level=1,
        add_extra_convs="on_input",
        num_outs=5,
    ),
    bbox_head=dict(
        type="GMIoURetinaHead",
        num_classes=15,
        in_channels=256,
        feat_channels=256,
        stacked_convs=4,
        anchor_generator=dict(
            type="FakeRotatedAnchorGenerator",
            angle_version="le90",
            octave_base_scale=4,
            scales_per_octave=3,
            ratios=[1.0, 0.5, 2.0],
            strides=[8, 16, 32, 64, 128],
        ),
        bbox_coder=dict(
            type="DeltaXYWHTRBBoxCoder", angle_version="le90", edge_swap=True, proj_xy=True
        ),
        loss_cls=dict(type="mmdet.FocalLoss", use_sigmoid=True, gamma=2.0, alpha=0.25),
    ),
    train_cfg=dict(
        assigner=dict(
            type="RotatedMaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4, overlap="horizontal"
        )
    ),
    test_cfg=dict(
        nms_pre=200_000,
        min_bbox_size=0,
        score_thr=0.05,
        nms=dict(type="nms_rotated", iou_threshold=0.1),
        max_per_img=20_000,
    ),
)
