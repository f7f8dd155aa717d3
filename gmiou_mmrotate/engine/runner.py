"""MMEngine's Runner, with the fast path and CPU ranks."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import all_gather_object
from mmengine.optim import OptimWrapper
from mmengine.runner import EpochBasedTrainLoop

from gmiou_mmrotate import log
from gmiou_mmrotate.engine import config
from gmiou_mmrotate.engine.hooks.loss_watch import LossWatchHook
from gmiou_mmrotate.engine.hooks.self_check import SelfCheckHook
from gmiou_mmrotate.engine.hooks.windows import WindowStageHook
from gmiou_mmrotate.engine.launch import cores_per_rank, join_ranks
from gmiou_mmrotate.engine.resumable import ResumableRunner
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast.batches import collate
from gmiou_mmrotate.fast.model import FastModel
from gmiou_mmrotate.fast.optimizer import FusedOptimWrapper
from gmiou_mmrotate.fast.settings import FastSettings
from gmiou_mmrotate.fast.support import inference_obstacle, training_obstacle
from gmiou_mmrotate.ops.mmcv_ext.missing import require_ops

_PLAIN_SETTINGS = (
    "model_wrapper_cfg",
    "compile",
    "sync_bn",
    "activation_checkpointing",
    "efficient_conv_bn_eval",
)


class GMIoURunner(ResumableRunner):
    """Runs any MMRotate config. One that sets `fast` gets the fast steps in place of MMEngine's."""

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> "GMIoURunner":
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        require_ops([cfg.get(name) for name in ("model", "val_evaluator", "test_evaluator")])
        config.settle_classes(cfg)
        chosen = config.settle_inputs(cfg)
        runner = super().from_cfg(cfg)
        if chosen:
            log.inform(chosen)
        return runner

    def build_train_loop(self, loop: Any) -> Any:
        loop = super().build_train_loop(loop)
        if isinstance(loop, EpochBasedTrainLoop) and not len(loop.dataloader):
            raise GmiouError("the training data does not fill one batch: lower the batch size")
        return loop

    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch":
            join_ranks(env_cfg)
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: torch.nn.Module) -> torch.nn.Module:
        if self.cfg.get("fast", False) not in (False, None):
            settings = FastSettings.parse(self.cfg.fast)
            trains = self._train_dataloader is not None
            obstacle = self._training_obstacle(model) if trains else inference_obstacle(model)
            if not obstacle:
                model = model.to(get_device())
                return FastModel(model, self._shared_by_ranks(settings, model))
            job = "Training step" if trains else "Inference"
            log.warn(
                f"{job}: plain tier, since the faster ones cannot run {obstacle}. `fast` then has "
                "no effect; for mixed precision on a GPU, pass --amp --cfg-options fast=False"
            )
        if self.distributed and model_wrapper_cfg is None:
            return self._replicate(model, self.cfg.get("find_unused_parameters", False))
        return super().wrap_model(model_wrapper_cfg, model)

    def _training_obstacle(self, model: torch.nn.Module) -> str | None:
        wrapper = self.optim_wrapper if isinstance(self.optim_wrapper, dict) else {}
        special = config.is_type(wrapper, tuple(OptimWrapper.__subclasses__()))
        unusual = special or ("type" in wrapper and not config.is_type(wrapper, OptimWrapper))
        used = {
            **{setting: self.cfg.get(setting) for setting in _PLAIN_SETTINGS},
            "an optim_wrapper that is already built": "optimizer" not in wrapper,
            f"the optim_wrapper {wrapper.get('type')}": unusual,
            "clipping by value": (wrapper.get("clip_grad") or {}).get("type", "norm") != "norm",
        }
        return training_obstacle(model) or next((name for name in used if used[name]), None)

    def _shared_by_ranks(self, settings: FastSettings, model: torch.nn.Module) -> FastSettings:
        """The ranks may be on different tiers, but they exchange gradients in one precision."""
        device = next(model.parameters()).device
        chosen = set(all_gather_object(settings.on(device).precision))
        return replace(settings, precision=max(chosen, key=["bf16", "fp16", "fp32"].index))

    def _replicate(self, model: torch.nn.Module, find_unused: bool) -> torch.nn.Module:
        # MMEngine would name LOCAL_RANK as the device, even with no GPU.
        device_ids = [torch.cuda.current_device()] if torch.cuda.is_available() else None
        options = dict(broadcast_buffers=False, find_unused_parameters=find_unused)
        return super().wrap_model(dict(device_ids=device_ids, **options), model)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(self.model, FastModel) and isinstance(optim_wrapper, dict):
            precision = self.model.network.settings.precision
            optim_wrapper = {**optim_wrapper, "type": FusedOptimWrapper, "precision": precision}
        return super().build_optim_wrapper(optim_wrapper)

    def build_dataloader(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataloader, dict):
            options = dict(dataloader)
            if isinstance(self.model, FastModel):
                options.setdefault("pin_memory", torch.cuda.is_available())
                if dataloader is self._train_dataloader:
                    padding = self.model.network.padding
                    options.setdefault("collate_fn", partial(collate, padding=padding))
            options["num_workers"] = min(options.get("num_workers", 0), cores_per_rank())
            if not options["num_workers"]:
                options.update(persistent_workers=False, prefetch_factor=None)
            dataloader = options
        return super().build_dataloader(dataloader, *args, **kwargs)

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        ours = [LossWatchHook(), *([SelfCheckHook()] if isinstance(self.model, FastModel) else [])]
        super().register_hooks(default_hooks, [*(custom_hooks or []), *ours, WindowStageHook()])
