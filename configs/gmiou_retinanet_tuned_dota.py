# The tuned config on DOTA, as `gmiou split --dota DOWNLOAD --out data/split_dota` leaves it.
_base_ = "gmiou_retinanet_tuned.py"

model = dict(bbox_head=dict(anchor_generator=dict(strides=[8, 16, 32, 64, 128])))
train_dataloader = dict(
    dataset=dict(
        data_root="data/split_dota/train",
        scale=1.0,
        window=640,
        cell=320,
        turn_until=1.0,
        windows_per_epoch=16384,
        # The workers decode a tile in time, and all of them would take 44 GiB for each rank.
        cache_gib=0,
    )
)
val_dataloader = test_dataloader = dict(dataset=dict(data_root="data/split_dota/val"))
fast = dict(compile="auto")
