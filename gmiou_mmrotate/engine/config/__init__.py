"""Reading and editing configs, and finding their faults before any work starts."""

from gmiou_mmrotate.engine.config.data import (
    find_splits,
    require_data,
    require_same_classes,
    set_classes,
    set_data,
    set_held_out,
    settle_classes,
    states_classes,
)
from gmiou_mmrotate.engine.config.described import config_for_checkpoint
from gmiou_mmrotate.engine.config.inputs import (
    describe,
    follow_training,
    input_size,
    set_input_size,
    settle_inputs,
    settle_windows,
)
from gmiou_mmrotate.engine.config.nodes import (
    STAGES,
    datasets,
    drop_stages,
    folder_datasets,
    has_our_head,
    is_type,
    load_config,
)
from gmiou_mmrotate.engine.config.outputs import draw_test_images, scene_metric, set_test_output
from gmiou_mmrotate.engine.config.training import set_batch, set_epochs, set_minutes, set_rate
from gmiou_mmrotate.engine.config.windows import follow_levels, window_datasets

__all__ = [
    "STAGES",
    "config_for_checkpoint",
    "datasets",
    "describe",
    "draw_test_images",
    "drop_stages",
    "find_splits",
    "folder_datasets",
    "follow_levels",
    "follow_training",
    "has_our_head",
    "input_size",
    "is_type",
    "load_config",
    "require_data",
    "require_same_classes",
    "scene_metric",
    "set_batch",
    "set_classes",
    "set_data",
    "set_epochs",
    "set_held_out",
    "set_input_size",
    "set_minutes",
    "set_rate",
    "set_test_output",
    "settle_classes",
    "settle_inputs",
    "settle_windows",
    "states_classes",
    "window_datasets",
]
