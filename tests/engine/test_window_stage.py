"""The end of a run shows the windows unturned, in workers and inside wrappers too."""

import pytest
from mmengine.hooks import Hook

from gmiou_mmrotate import GMIoURunner
from tests.datasets.test_windows import write
from tests.tiny import recipe_config


class NoteTurns(Hook):
    def __init__(self):
        self.turned = []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        angles = data_batch["data_samples"][0].gt_instances.bboxes.tensor[:, 4]
        self.turned.append(bool((2 * angles).sin().abs().max() > 1e-4))


@pytest.mark.parametrize("by_epoch", [True, False])
def test_turning_stops_at_its_share_of_the_run(tmp_path, by_epoch):
    for subset in ("train", "val"):
        (tmp_path / subset).mkdir()
        write(tmp_path / subset, [(100, 100, 30, 12)])
    cfg = recipe_config(tmp_path, tmp_path / "run", fast=False)
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    loader, cfg.default_hooks.checkpoint = cfg.train_dataloader, None
    loader.dataset.update(rotate=1, near_objects=1, turn_until=0.5)
    loader.dataset = dict(type="RepeatDataset", times=1, dataset=loader.dataset)
    if by_epoch:
        loader.update(num_workers=1, persistent_workers=True)
    else:
        cfg.train_cfg, loader.sampler = (
            dict(by_epoch=False, max_iters=4),
            dict(type="InfiniteSampler"),
        )
    runner = GMIoURunner.from_cfg(cfg)
    runner.register_hook(noted := NoteTurns())
    runner.train()
    assert noted.turned == [True, True, False, False]
