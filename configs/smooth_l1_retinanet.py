# A baseline: the same network with smooth L1 on the five offsets.
_base_ = "gmiou_retinanet.py"

model = dict(bbox_head=dict(loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=1 / 9, loss_weight=1.0)))
