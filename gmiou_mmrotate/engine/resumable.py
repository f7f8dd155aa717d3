"""The half of the runner that saves, loads and resumes."""

from pathlib import Path
from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from mmengine.runner.checkpoint import load_state_dict

from gmiou_mmrotate.checkpoints.format import (
    Description,
    local_copy,
    read_checkpoint,
    require_same_weights,
    write_checkpoint,
)
from gmiou_mmrotate.engine import config as configuration
from gmiou_mmrotate.engine.hooks.checkpoint import SafeCheckpointHook, latest_checkpoint
from gmiou_mmrotate.errors import GmiouError

_RESUMED_INFO = ("best_", "keep_ckpt_ids", "last_ckpt")


class ResumableRunner(Runner):
    """MMEngine's Runner, with checkpoints that are plain data."""

    _training = False
    _load_from: str | None

    @property
    def detector(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def dump_config(self) -> None:
        """MMEngine would write over the config that trained here, and even over its own source."""
        source = Path(self.cfg.filename or "")
        in_place = source.resolve().parent == Path(self.work_dir).resolve()
        if self._train_loop is not None and not in_place:
            super().dump_config()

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

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        hooks = dict(default_hooks or {})
        saver = hooks.get("checkpoint", dict(type="CheckpointHook", interval=1))
        if isinstance(saver, dict) and saver["type"] == "CheckpointHook":
            hooks["checkpoint"] = {**saver, "type": SafeCheckpointHook}
        super().register_hooks(hooks, custom_hooks)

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
        description = configuration.describe(self.cfg, dataset.metainfo["classes"])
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
