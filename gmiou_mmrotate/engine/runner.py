"""MMEngine's Runner, with the fast path and CPU ranks."""

import copy
from functools import partial
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device

from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.hooks.loss_watch import LossWatchHook
from gmiou_mmrotate.engine.launch import cores_per_rank, join_ranks
from gmiou_mmrotate.engine.resumable import ResumableRunner
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.batches import collate
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.fast.step import FastModel


class GMIoURunner(ResumableRunner):
    """Runs any MMRotate config. One that sets `fast` gets the fast steps in place of MMEngine's."""

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> "GMIoURunner":
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        config.settle_classes(cfg)
        config.settle_inputs(cfg)
        return super().from_cfg(cfg)

    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch":
            join_ranks(env_cfg)
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: torch.nn.Module) -> torch.nn.Module:
        if self.cfg.get("fast", False) in (False, None):
            if self.distributed and model_wrapper_cfg is None:
                unused = self.cfg.get("find_unused_parameters", False)
                return self._replicate(model, unused)
            return super().wrap_model(model_wrapper_cfg, model)
        for setting in ("model_wrapper_cfg", "compile", "sync_bn", "activation_checkpointing"):
            if self.cfg.get(setting):
                raise GmiouError(f"the fast path cannot run with {setting}: set fast=False")
        return FastModel(model.to(get_device()), FastSettings.parse(self.cfg.fast))

    def _replicate(self, model: torch.nn.Module, find_unused: bool) -> torch.nn.Module:
        # MMEngine would name LOCAL_RANK as the device, even with no GPU.
        device_ids = [torch.cuda.current_device()] if torch.cuda.is_available() else None
        options = dict(broadcast_buffers=False, find_unused_parameters=find_unused)
        return super().wrap_model(dict(device_ids=device_ids, **options), model)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(self.model, FastModel) and isinstance(optim_wrapper, dict):
            if optim_wrapper.get("type", "OptimWrapper") != "OptimWrapper":
                raise GmiouError(
                    f"the fast path cannot use {optim_wrapper['type']}: choose the precision with "
                    "fast.precision, or set fast=False"
                )
            scale_loss = self.model.network.settings.precision == "fp16"
            optim_wrapper = {**optim_wrapper, "type": FusedOptimWrapper, "scale_loss": scale_loss}
        return super().build_optim_wrapper(optim_wrapper)

    def build_dataloader(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataloader, dict):
            options = dict(dataloader)
            if isinstance(self.model, FastModel):
                options.setdefault("pin_memory", torch.cuda.is_available())
                if dataloader is self._train_dataloader:
                    options["collate_fn"] = partial(collate, padding=self.model.network.padding)
            options["num_workers"] = min(options.get("num_workers", 0), cores_per_rank())
            if not options["num_workers"]:
                options.update(persistent_workers=False, prefetch_factor=None)
            dataloader = options
        return super().build_dataloader(dataloader, *args, **kwargs)

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        super().register_hooks(default_hooks, [*(custom_hooks or []), LossWatchHook()])
