# SSDD, and a pattern for one's own data: images small enough to need no splitting, in
# data/ssdd/{train,test}/images, with DOTA labels in labelTxt beside them.
# `gmiou train gmiou_retinanet_dcl_ssdd --data DIR` uses it as it is on any other such folder.
_base_ = "gmiou_retinanet_dcl.py"

# LoadScene's size, in each of the inherited pipelines.
_base_.train_dataloader.dataset.pipeline[1].size = 512
_base_.val_dataloader.dataset.pipeline[0].size = 512
_base_.test_dataloader.dataset.pipeline[0].size = 512

metainfo = dict(classes=("ship",))
model = dict(bbox_head=dict(num_classes=1))
train_dataloader = dict(
    batch_size=8,
    dataset=dict(data_root="data/ssdd/train", metainfo=metainfo, filter_cfg=None),
)
val_dataloader = test_dataloader = dict(dataset=dict(data_root="data/ssdd/test", metainfo=metainfo))

# On so short a run AdamW gets much further than the paper's SGD.
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-4, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=200),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, convert_to_iter_based=True),
]
# The whole run is shorter than a compilation.
fast = dict(compile=False)
