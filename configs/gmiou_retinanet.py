# RetinaNet-R50 with the GMIoU loss on DOTA v1.0. The angle is regressed.
_base_ = [
    "_base_/retinanet_r50.py",
    "_base_/dota.py",
    "_base_/schedule_20e.py",
    "_base_/runtime.py",
]

model = dict(bbox_head=dict(loss_bbox=dict(type="GMIoULoss", loss_weight=5.0)))
fast = dict(compile="auto")
