"""Resuming the optimiser: its state comes from the checkpoint, and its settings from the config."""

import warnings
from typing import Any

from gmiou_mmrotate.errors import GmiouError

FINE_TUNE = "to start from its weights, pass --weights FILE in place of --resume"
# Settings that come and go with torch's version, and so do not tell optimisers apart.
_RECENT = {"capturable", "decoupled_weight_decay", "differentiable", "foreach", "fused", "maximize"}
_PLATEAU_STATE = ("best", "num_bad_epochs", "cooldown_counter", "last_step", "_global_step")


def resume_optimizer(wrapper: Any, saved: dict[str, Any], source: str) -> None:
    """Load the momenta and the loss scale, and keep the rate, weight decay and other settings."""
    old, new = saved["param_groups"], wrapper.state_dict()["param_groups"]
    if not wrapper.optimizer.defaults.keys() - _RECENT <= old[0].keys():
        name = type(wrapper.optimizer).__name__
        raise GmiouError(f"{source} was trained with another optimiser than {name}; {FINE_TUNE}")
    if [group["params"] for group in old] != [group["params"] for group in new]:
        raise GmiouError(f"{source} was trained with other parameter groups; {FINE_TUNE}")
    state = {key: value for key, value in saved.items() if key != "base_param_settings"}
    wrapper.load_state_dict({**state, "param_groups": new})


def resume_schedulers(runner: Any, checkpoint: dict[str, Any]) -> None:
    """Step the config's schedulers to the runner's position, as an unbroken run would have."""
    schedulers = runner.param_schedulers or []
    plateaus = [each for each in schedulers if getattr(each, "need_val_args", False)]
    planned = [each for each in schedulers if each not in plateaus]
    epoch_length = len(runner.train_dataloader)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the optimiser has not stepped yet
        for done in range(1, runner.iter + 1):
            due = [each for each in planned if not each.by_epoch]
            if done % epoch_length == 0 and done <= runner.epoch * epoch_length:
                due += [each for each in planned if each.by_epoch]
            for scheduler in due:
                scheduler.step()
    # These followed the validation scores, which are gone. Their cuts so far still apply.
    states = [each for each in checkpoint.get("param_schedulers", []) if "num_bad_epochs" in each]
    saved = checkpoint["optimizer"]
    old_groups = [*saved["param_groups"], saved.get("base_param_settings")]
    for scheduler, state in zip(plateaus, states, strict=False):
        scheduler.load_state_dict({key: state[key] for key in _PLATEAU_STATE})
        name, initial = scheduler.param_name, f"initial_{scheduler.param_name}"
        for group, old in zip(runner.optim_wrapper.param_groups, old_groups, strict=False):
            if old.get(initial):
                group[name] = old[name] * group[initial] / old[initial]
