# The tuned config, cut down to train on whole SSDD images in under half an hour of one core.
_base_ = "../../configs/gmiou_retinanet_tuned.py"

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, stacked_convs=2, loss_iou=None),
    train_cfg=dict(assigner=dict(topk=9)),
)
train_dataloader = dict(batch_size=4, num_workers=0)
auto_scale_lr = dict(base_batch_size=4)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
train_cfg = dict(max_epochs=3)
