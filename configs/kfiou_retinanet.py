# The baseline: the same network with the KFIoU loss.
_base_ = "gmiou_retinanet.py"

model = dict(bbox_head=dict(loss_bbox=dict(type="KFIoULoss", loss_weight=5.0)))
