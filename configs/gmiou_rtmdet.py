# MMRotate's RTMDet-R tiny, with GMIoU in place of its IoU loss.
_base_ = "mmrotate::rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py"
custom_imports = dict(imports=["gmiou_mmrotate"])

model = dict(bbox_head=dict(loss_bbox=dict(_delete_=True, type="GMIoULoss", loss_weight=2.0)))

# MMRotate would validate on its training tiles. With --data, whole scenes are scored.
tiles = dict(ann_file="annfiles/", data_prefix=dict(img_path="images/"))
train_dataloader = dict(dataset=dict(data_root="data/split_dota/train/", **tiles))
val_dataloader = test_dataloader = dict(dataset=dict(data_root="data/split_dota/val/", **tiles))
