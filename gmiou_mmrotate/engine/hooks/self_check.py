"""The checks of a fast run that need more than one step: validation, and the ranks' weights."""

from typing import Any

import torch
from mmengine.dist import all_gather_object, broadcast
from mmengine.hooks import Hook

from gmiou_mmrotate import log
from gmiou_mmrotate.fast.checks import same_random_state
from gmiou_mmrotate.fast.network import in_eval_mode


class SelfCheckHook(Hook):
    def before_train(self, runner: Any) -> None:
        """One validation batch, so that its faults and its memory show now and not epochs later."""
        if runner.val_loop is None:
            return
        loader, model = runner.val_loop.dataloader, runner.model
        with same_random_state(model.network.device), in_eval_mode(model):
            if indices := next(iter(loader.batch_sampler), None):
                model.val_step(loader.collate_fn([loader.dataset[i] for i in indices]))

    def before_train_epoch(self, runner: Any) -> None:
        """Nothing but equal updates keeps the ranks' weights equal."""
        if runner.world_size == 1:
            return
        weights = [parameter.detach() for parameter in runner.model.parameters()]
        # Sums of the bits, which no order of adding changes.
        checksum = torch.stack([each.view(torch.int32).sum() for each in weights]).tolist()
        if any(other != checksum for other in all_gather_object(checksum)):
            log.warn(f"The ranks' weights differ at iteration {runner.iter}: all take rank 0's")
            for each in weights:
                # A collective walks memory, which is in one order on every rank.
                broadcast(each.as_strided([each.numel()], [1]))
