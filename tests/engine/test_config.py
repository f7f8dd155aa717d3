import pytest
from mmdet.models import RetinaNet, SingleStageDetector
from mmengine.config.lazy import LazyObject
from mmengine.hooks import CheckpointHook

from gmiou_mmrotate import GMIoULoss, KFIoULoss, RotatedBoxLoss
from gmiou_mmrotate.engine import config


class Mine(GMIoULoss):
    pass


@pytest.mark.parametrize(
    "named",
    [
        "GMIoULoss",
        "mmengine.GMIoULoss",
        "gmiou_mmrotate.GMIoULoss",
        GMIoULoss,
        Mine,
        LazyObject("gmiou_mmrotate", "GMIoULoss"),
        LazyObject("gmiou_mmrotate").GMIoULoss,
    ],
    ids=range(7),
)
def test_a_type_is_known_however_it_is_written(named):
    assert config.is_type(dict(type=named), GMIoULoss)
    assert config.is_type(dict(type=named), RotatedBoxLoss)
    assert not config.is_type(dict(type=named), KFIoULoss)


def test_the_stacks_types_are_known_and_other_nodes_are_no_type():
    assert config.is_type(dict(type="mmdet.RetinaNet"), SingleStageDetector)
    assert config.is_type(dict(type="CheckpointHook"), CheckpointHook)
    for node in (None, {}, dict(type="Absent"), dict(type="absent.RetinaNet"), dict(type=len)):
        assert not config.is_type(node, RetinaNet)
