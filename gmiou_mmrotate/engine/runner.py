"""MMEngine's Runner, with the fast path, CPU ranks and checkpoints that are plain data."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from mmengine.runner.checkpoint import load_state_dict

from gmiou_mmrotate.engine import configuration
from gmiou_mmrotate.engine.batches import collate
from gmiou_mmrotate.engine.checkpoint import (
    Description,
    local_copy,
    plain,
    read_checkpoint,
    require_same_weights,
    write_checkpoint,
)
from gmiou_mmrotate.engine.dataset import training_scale
from gmiou_mmrotate.engine.launch import cores_per_rank, join_ranks
from gmiou_mmrotate.engine.loss_watch import LossWatchHook
from gmiou_mmrotate.engine.optimizer import FusedOptimWrapper
from gmiou_mmrotate.engine.saving import SafeCheckpointHook, latest_checkpoint
from gmiou_mmrotate.engine.settings import FastSettings
from gmiou_mmrotate.engine.step import FastModel
from gmiou_mmrotate.errors import GmiouError

_RESUMED_INFO = ("best_", "keep_ckpt_ids", "last_ckpt")


class GMIoURunner(Runner):
    """Runs any MMRotate config. One that sets `fast` gets the fast steps in place of MMEngine's."""

    _training = False
    _load_from: str | None

    @classmethod
    def from_cfg(cls, cfg: Config | dict) -> "GMIoURunner":
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        configuration.settle_classes(cfg)
        return super().from_cfg(cfg)

    @property
    def detector(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def setup_env(self, env_cfg: dict) -> None:
        if self.launcher == "pytorch":
            join_ranks(env_cfg)
        super().setup_env(env_cfg)

    def dump_config(self) -> None:
        """MMEngine would write over the config that trained here, and even over its own source."""
        source = Path(self.cfg.filename or "")
        in_place = source.resolve().parent == Path(self.work_dir).resolve()
        if self._train_loop is not None and not in_place:
            super().dump_config()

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

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict | None = None) -> None:
        super().scale_lr(optim_wrapper, auto_scale_lr)
        stated, per_rank = auto_scale_lr or {}, self.train_dataloader.batch_size
        if per_rank and not stated.get("enable"):
            batch = per_rank * self.world_size * optim_wrapper._accumulative_counts
            if (meant := stated.get("base_batch_size", batch)) != batch:
                self.logger.warning(
                    f"The rate is meant for a batch of {meant} and this run's is {batch}: "
                    "--auto-scale-lr scales it"
                )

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
        hooks = dict(default_hooks or {})
        saver = hooks.get("checkpoint", dict(type="CheckpointHook", interval=1))
        if isinstance(saver, dict) and saver["type"] == "CheckpointHook":
            hooks["checkpoint"] = {**saver, "type": SafeCheckpointHook}
        super().register_hooks(hooks, [*(custom_hooks or []), LossWatchHook()])

    def train(self) -> torch.nn.Module:
        self._training = True
        if self._resume and self._load_from is None:
            saver = next((h for h in self.hooks if isinstance(h, SafeCheckpointHook)), None)
            folder = Path(self.work_dir)
            if saver and saver.out_dir not in (None, self.work_dir):
                folder = Path(saver.out_dir) / folder.name
            latest = latest_checkpoint(folder)
            self._load_from = str(latest) if latest else None
        if self._resume and self._load_from:
            # Nothing of the ImageNet weights would survive, so a resumed run needs no network.
            self.detector.backbone.init_cfg = None
        return super().train()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(local_copy(filename))
        if self._resume and self._training and "optimizer" not in checkpoint:
            raise GmiouError(
                f"{filename} holds no training state that can be resumed; to start from its "
                "weights, pass --cfg-options load_from=FILE"
            )
        # Only fine-tuning may change the model.
        if self._resume or not self._training:
            configuration.require_same_classes(self.cfg, Description.of(checkpoint), filename)
            require_same_weights(self.detector, checkpoint["state_dict"], filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_state_dict(self.detector, checkpoint["state_dict"], logger=self.logger)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: dict | None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict | None = None,
        by_epoch: bool = True,
        backend_args: dict | None = None,
    ) -> None:
        if file_client_args or backend_args:
            raise GmiouError("checkpoints go to a local folder: drop the hook's backend_args")
        dataset = self.train_dataloader.dataset
        input_size = configuration.input_size(self.cfg)
        description = Description(
            list(dataset.metainfo["classes"]),
            plain(self.cfg.model),
            input_size,
            *training_scale(dataset, input_size),
        )
        position = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch))
        info = self.message_hub.runtime_info
        resumed = {key: value for key, value in info.items() if key.startswith(_RESUMED_INFO)}
        checkpoint: dict[str, Any] = {
            "gmiou": description.to_entry(),
            "meta": {
                **position,
                **(meta or {}),
                "seed": self.seed,
                "dataset_meta": dataset.metainfo,
            },
            "state_dict": self.detector.state_dict(),
            "message_hub": dict(
                log_scalars={}, runtime_info=resumed, resumed_keys=dict.fromkeys(resumed, True)
            ),
        }
        if save_optimizer:
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
        if save_param_scheduler and self.param_schedulers:
            checkpoint["param_schedulers"] = [each.state_dict() for each in self.param_schedulers]
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        write_checkpoint(checkpoint, Path(out_dir) / filename)
