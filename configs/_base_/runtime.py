custom_imports = dict(imports=["gmiou_mmrotate"])
default_scope = "mmrotate"
runner_type = "GMIoURunner"

# The best that the tuned path may try (docs/fast.md). fast = False is MMEngine's own step.
fast = dict(precision="auto", graph=True, compile=False)

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=3),
)
env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=True)
log_level = "INFO"
load_from = None
resume = False
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
