# DOTA v1.0 as `gmiou split --dota DOWNLOAD --out data/split_dota` leaves it.
classes = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
)
train_dataloader = dict(
    batch_size=2,
    num_workers=8,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="DOTAFolderDataset",
        data_root="data/split_dota/train",
        metainfo=dict(classes=classes),
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=[
            dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
            dict(type="LoadScene", size=1024),
            dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
            dict(
                type="mmdet.RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]
            ),
            dict(type="mmdet.PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=8,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="DOTAFolderDataset",
        data_root="data/split_dota/val",
        metainfo=dict(classes=classes),
        test_mode=True,
        pipeline=[dict(type="LoadScene", size=1024), dict(type="mmdet.PackDetInputs")],
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="DOTASceneMetric")
test_evaluator = val_evaluator
