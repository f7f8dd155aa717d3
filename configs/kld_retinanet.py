# A baseline: the same network with the Kullback-Leibler divergence.
_base_ = "gmiou_retinanet.py"

model = dict(
    bbox_head=dict(
        loss_bbox=dict(type="GaussianLoss", loss_type="kld", tau=1.0, sqrt=False, loss_weight=5.5)
    )
)
