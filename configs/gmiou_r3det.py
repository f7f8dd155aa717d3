# MMRotate's R3Det with KFIoU, with GMIoU in its place in both stages.
_base_ = "mmrotate::kfiou/r3det-oc_r50_fpn_kfiou-ln_1x_dota.py"
custom_imports = dict(imports=["gmiou_mmrotate"])

_base_.model.bbox_head_init.loss_bbox = dict(type="GMIoULoss", loss_weight=5.0)
_base_.model.bbox_head_refine[0].loss_bbox = dict(type="GMIoULoss", loss_weight=5.0)

# MMRotate would validate on its training tiles. With --data, whole scenes are scored.
tiles = dict(ann_file="annfiles/", data_prefix=dict(img_path="images/"))
train_dataloader = dict(dataset=dict(data_root="data/split_dota/train/", **tiles))
val_dataloader = test_dataloader = dict(dataset=dict(data_root="data/split_dota/val/", **tiles))
