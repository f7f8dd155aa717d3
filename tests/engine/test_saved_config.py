import math

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from mmdet.models import ResNet
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from torch.optim import AdamW

from gmiou_mmrotate import GMIoULoss, GMIoURunner
from gmiou_mmrotate.engine.config import load_config
from gmiou_mmrotate.engine.saved_config import SavedConfig
from tests.jobs import gmiou, quick_config

TEMPLATES = ["{{$HOME:x}}", "{{{ fileDirname }}}", "{{_base_.model}}"]
PIECES = st.sampled_from([*TEMPLATES, *"{}'\"\\\n å", "a long name " * 9])


@given(st.lists(PIECES | st.text(max_size=3), max_size=6).map("".join))
@example("{{$HOME:x}}")
def test_text_and_numbers_read_back_as_they_were(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "saved.py"
    settings = dict(name=text, data=dict(classes=(text,), ids={f"+{text}": [math.inf, 0.1, None]}))
    SavedConfig.of({**settings, "count": np.int64(3)}).dump(path)
    assert Config.fromfile(path).to_dict() == {**settings, "count": 3}


def test_a_class_named_like_a_template_stays_text(tiny_data, tmp_path):
    cfg = quick_config(tiny_data, tmp_path)
    classes = (*cfg.train_dataloader.dataset.metainfo.classes, "{{$HOME:x}}")
    cfg.train_dataloader.dataset.metainfo.classes, cfg.model.bbox_head.num_classes = classes, 4
    GMIoURunner.from_cfg(cfg).train()

    saved = list(tmp_path.rglob("*.py"))
    assert len(saved) == 2
    for path in saved:
        assert load_config(str(path)).train_dataloader.dataset.metainfo.classes == classes


def resumes_from_its_saved_config(folder):
    (saved,) = folder.glob("*.py")
    assert gmiou("train", saved, "--resume", "--cfg-options", "train_cfg.max_epochs=3") == 0
    return (folder / "epoch_3.pth").exists() and not list(folder.glob("before_*"))


def test_a_config_of_classes_is_saved_and_resumed(tiny_data, tmp_path):
    cfg = quick_config(tiny_data, tmp_path, fast=False)
    cfg.model.backbone.type, cfg.model.bbox_head.loss_bbox.type = ResNet, GMIoULoss
    cfg.optim_wrapper.optimizer.type = AdamW
    cfg.train_dataloader.collate_fn = dict(type=pseudo_collate)
    GMIoURunner.from_cfg(cfg).train()
    assert resumes_from_its_saved_config(tmp_path)


def test_a_lazy_config_is_saved_and_resumed(tiny_data, tmp_path):
    text = SavedConfig.of(quick_config(tiny_data, tmp_path / "run")).pretty_text
    for name in ("mmdet.ResNet", "GMIoULoss", "CheckpointHook", "LoadScene", "DOTAFolderDataset"):
        assert repr(name) in text
        text = text.replace(repr(name), name.removeprefix("mmdet."))
    imports = """
from gmiou_mmrotate import DOTAFolderDataset, GMIoULoss, LoadScene
from mmdet.models import ResNet
from mmengine.hooks import CheckpointHook
"""
    (tmp_path / "lazy.py").write_text(imports + text)
    assert gmiou("train", tmp_path / "lazy.py", "--size", 128) == 0
    assert resumes_from_its_saved_config(tmp_path / "run")
