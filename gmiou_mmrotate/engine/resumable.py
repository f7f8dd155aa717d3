"""The half of the runner that saves, loads and resumes."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.hooks import CheckpointHook
from mmengine.logging import MMLogger
from mmengine.model import is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, Runner
from mmengine.runner.checkpoint import load_state_dict

from gmiou_mmrotate import log
from gmiou_mmrotate.checkpoints.format import (
    Description,
    local_copy,
    read_checkpoint,
    require_same_weights,
    write_checkpoint,
)
from gmiou_mmrotate.datasets.folder import open_scenes
from gmiou_mmrotate.datasets.scenes import fingerprint
from gmiou_mmrotate.engine import config as configuration
from gmiou_mmrotate.engine.fine_tuning import usable_weights
from gmiou_mmrotate.engine.hooks.checkpoint import SafeCheckpointHook, latest_checkpoint
from gmiou_mmrotate.engine.hooks.record import RecordHook
from gmiou_mmrotate.engine.hooks.seeding import SeedHook
from gmiou_mmrotate.engine.saved_config import SavedConfig
from gmiou_mmrotate.engine.schedule import FINE_TUNE, resume_optimizer, resume_schedulers
from gmiou_mmrotate.engine.terminal import quieten
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.files import claim
from gmiou_mmrotate.outputs import shelve


class ResumableRunner(Runner):
    """MMEngine's Runner, with checkpoints that are plain data."""

    _training = False
    _load_from: str | None
    _resume: bool
    _experiment_name: str

    def __init__(self, *args: Any, cfg: Any = None, **kwargs: Any) -> None:
        self.flags: dict[str, Any] = {}  # of the command, for `--resume` to find again
        self.has_stepped = False
        self.resumed_from: Path | None = None
        self.started: float | None = None  # when its command did, by `time.monotonic`
        self._shelves: dict[Path, Path] = {}
        saved = SavedConfig.of(cfg or {})
        self.quiet = saved.pop("quiet", False)  # which is the command's, and so is not saved
        super().__init__(*args, cfg=saved, **kwargs)

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        # Two runs that start within a second would share a name, and so one log and one history.
        while MMLogger.check_instance_created(self._experiment_name):
            self._experiment_name += "_"
        logger = super().build_logger(*args, **kwargs)
        if self.quiet:
            quieten(logger, testing=self._train_loop is None)
        return logger

    @property
    def detector(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def _savers(self) -> list[SafeCheckpointHook]:
        return [hook for hook in self.hooks if isinstance(hook, SafeCheckpointHook)]

    def output_folders(self) -> set[Path]:
        folders = [Path(self.work_dir), *(saver.folder(self) for saver in self._savers)]
        return {folder.resolve() for folder in folders}

    def shelve(self, folder: Path, paths: Sequence[Path]) -> Path:
        """Move an earlier run's files aside, to one shelf for each folder, and return that."""
        key = folder.resolve()
        self._shelves[key] = shelf = shelve(folder, paths, self._shelves.get(key))
        self.logger.warning(f"The checkpoints of an earlier run are now in {shelf}")
        return shelf

    def dump_config(self) -> None:
        """Left to `RecordHook`. MMEngine would write over the config of a run in this folder."""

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
        super().register_hooks(default_hooks, [*(custom_hooks or []), SeedHook(), RecordHook()])

    def train(self) -> torch.nn.Module:
        self._training = True
        for hook in self.hooks:
            if isinstance(hook, CheckpointHook):
                SafeCheckpointHook.adopt(hook)
        with ExitStack() as claims:
            for folder in self.output_folders() if self.rank == 0 else ():
                claims.enter_context(claim(folder))
            if self._resume:
                self._prepare_to_resume()
            if self._fine_tunes:
                self._prepare_to_fine_tune()
            return super().train()

    @property
    def _fine_tunes(self) -> bool:
        """Whether it starts from `--weights`. A config's `load_from` keeps MMEngine's lax rules."""
        return "weights" in self.flags and not self._resume

    def _usable_weights(self, checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
        own, classes = self.detector.state_dict(), self.train_dataloader.dataset.metainfo["classes"]
        return usable_weights(checkpoint, own, classes, str(self._load_from))

    def _prepare_to_fine_tune(self) -> None:
        own = self.detector.state_dict()
        usable = self._usable_weights(read_checkpoint(local_copy(str(self._load_from)), "meta"))
        log.inform(f"{len(usable)} of the model's {len(own)} tensors start from {self._load_from}")
        if all(name in usable for name in own if name.startswith("backbone.")):
            self._skip_imagenet()

    def _skip_imagenet(self) -> None:
        """For when nothing of its weights would survive. The run then needs no network."""
        if hasattr(self.detector, "backbone"):
            self.detector.backbone.init_cfg = None

    def _prepare_to_resume(self) -> None:
        places = [(saver.folder(self), saver.filename_tmpl) for saver in self._savers]
        folder, *templates = places[0] if places else (Path(self.work_dir),)
        if not (source := self._load_from or latest_checkpoint(folder, *templates)):
            self.logger.warning(f"{folder} has no checkpoint to resume from: starting afresh")
            self._resume, self._load_from = False, self.cfg.get("start_from")
            return
        self._load_from = str(source)
        self.resumed_from = local_copy(self._load_from).expanduser()
        checkpoint = read_checkpoint(self.resumed_from, "meta")
        if "optimizer" not in checkpoint:
            raise GmiouError(f"{source} holds no training state that can be resumed; {FINE_TUNE}")
        # Before the loaders are built, since the order of the images follows from it.
        if self._randomness_cfg.get("seed") is None:
            self.set_randomness(**{**self._randomness_cfg, "seed": checkpoint["meta"]["seed"]})
        self._skip_imagenet()

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        """Go on from a checkpoint's state, under the settings that the config has now."""
        checkpoint = self.load_checkpoint(filename)
        if not self._training:
            return
        loop = self.train_loop
        loop._epoch, loop._iter = checkpoint["meta"]["epoch"], checkpoint["meta"]["iter"]
        if isinstance(loop, EpochBasedTrainLoop) and all(each.by_epoch for each in self._savers):
            loop._iter = loop.epoch * len(loop.dataloader)  # The batch may have changed.
        self.message_hub.load_state_dict(checkpoint["message_hub"])
        resume_optimizer(self.optim_wrapper, checkpoint["optimizer"], filename)
        resume_schedulers(self, checkpoint)
        log.inform(f"Resumed at epoch {self.epoch}, iteration {self.iter}")
        if self.iter >= self.max_iters:
            self.logger.warning("This run is finished: raise --epochs to train on")

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(local_copy(filename))
        # Only fine-tuning may change the model.
        if self._resume or not self._training:
            configuration.require_same_classes(self.cfg, Description.of(checkpoint), filename)
            require_same_weights(self.detector, checkpoint["state_dict"], filename)
        elif self._fine_tunes:
            checkpoint["state_dict"] = self.detector.state_dict() | self._usable_weights(checkpoint)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_state_dict(self.detector, checkpoint["state_dict"], logger=self.logger)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @cached_property
    def training_scenes(self) -> dict[str, list[str]]:
        """What lets `gmiou test` and a resumed run tell the held-out scenes from the others."""
        held_out: list[str] = []
        trained_on: list[str] = []
        for _, dataset in configuration.folder_datasets(self.cfg, ["train"]):
            held_out += dataset.get("held_out") or []
            used = open_scenes(*map(dataset.get, ("data_root", "scenes", "held_out")))
            trained_on += map(fingerprint, used.images.values())
        return dict(held_out=held_out, trained_on=trained_on)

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
        position = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch))
        state: dict[str, Any] = {}
        if save_optimizer:
            state["optimizer"] = self.optim_wrapper.state_dict()
        if save_param_scheduler and self.param_schedulers:
            state["param_schedulers"] = [each.state_dict() for each in self.param_schedulers]
        checkpoint = self.make_checkpoint(position | (meta or {}), **state)
        write_checkpoint(checkpoint, Path(out_dir) / filename)

    def make_checkpoint(self, meta: dict[str, Any], **state: Any) -> dict[str, Any]:
        dataset = self.train_dataloader.dataset
        description = configuration.describe(self.cfg, dataset.metainfo["classes"])
        info = self.message_hub.runtime_info
        resumed = {
            key: Path(value).name if key.startswith("best_ckpt") else value
            for key, value in info.items()
            if key.startswith(("best_", "keep_ckpt_ids"))
        }
        checkpoint: dict[str, Any] = {
            "gmiou": description.to_entry(),
            "meta": {
                **meta,
                **self.training_scenes,
                "seed": self.seed,
                "dataset_meta": dataset.metainfo,
            },
            "state_dict": self.detector.state_dict(),
            "message_hub": dict(
                log_scalars={}, runtime_info=resumed, resumed_keys=dict.fromkeys(resumed, True)
            ),
            **state,
        }
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint
