# A baseline: the same network with the Gaussian Wasserstein distance.
_base_ = "gmiou_retinanet.py"

model = dict(bbox_head=dict(loss_bbox=dict(type="GaussianLoss", loss_type="gwd", loss_weight=5.0)))
