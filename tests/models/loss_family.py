"""Every rotated-box loss, as a config."""

import pytest

import gmiou_mmrotate

# One for each formula: the slower tests stop at these.
KINDS = [
    dict(type="GMIoULoss"),
    dict(type="GMIoULoss", variant="mixture", fun="sqrt"),
    dict(type="GMIoULoss", variant="centred"),
    dict(type="KFIoULoss", fun="exp", centre_term="mahalanobis"),
    dict(type="SkewIoULoss", penalty="ciou"),
    dict(type="GaussianLoss", loss_type="gwd"),
    dict(type="GaussianLoss", loss_type="kld", tau=1.0),
    dict(type="GaussianLoss", loss_type="probiou"),
    dict(type="PIoULoss"),
]
FAMILY = [
    *KINDS,
    dict(type="GMIoULoss", fun="ln", normalize=False),
    dict(type="GMIoULoss", variant="centred", fun="sqrt"),
    dict(type="KFIoULoss"),
    dict(type="SkewIoULoss", fun="ln"),
    *(dict(type="SkewIoULoss", penalty=penalty) for penalty in ("giou", "diou", "eiou")),
]


def build(config):
    options = dict(config)
    return getattr(gmiou_mmrotate, options.pop("type"))(**options)


def each_of(configs):
    names = ["-".join(map(str, config.values())) for config in configs]
    return pytest.mark.parametrize("config", configs, ids=names)


every_loss = each_of(FAMILY)
every_kind = each_of(KINDS)
