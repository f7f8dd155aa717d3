# The paper's schedule. Its rate is meant for 4 GPUs of 2 tiles; --auto-scale-lr fits it to others.
auto_scale_lr = dict(enable=False, base_batch_size=8)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=20, val_interval=4)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.002, momentum=0.9, weight_decay=1e-4),
    clip_grad=dict(max_norm=35, norm_type=2),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, begin=0, end=500),
    dict(type="MultiStepLR", milestones=[11, 16], gamma=0.1),
]
