# MMRotate's Oriented R-CNN, with GMIoU in its second stage. The proposals keep smooth L1.
_base_ = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"
custom_imports = dict(imports=["gmiou_mmrotate"])

model = dict(
    roi_head=dict(
        bbox_head=dict(
            reg_decoded_bbox=True, loss_bbox=dict(_delete_=True, type="GMIoULoss", loss_weight=5.0)
        )
    )
)

# MMRotate would validate on its training tiles. With --data, whole scenes are scored.
tiles = dict(ann_file="annfiles/", data_prefix=dict(img_path="images/"))
train_dataloader = dict(dataset=dict(data_root="data/split_dota/train/", **tiles))
val_dataloader = test_dataloader = dict(dataset=dict(data_root="data/split_dota/val/", **tiles))
