import sys

import pytest
import torch
import torch.fx
from mmdet.models.backbones import ResNet
from mmengine.registry import DefaultScope
from mmrotate.registry import MODELS

from gmiou_mmrotate.checkpoints.loading import load_model
from gmiou_mmrotate.errors import GmiouError
from tests.stored import save_tiny, tiny_checkpoint


def edited(folder, setting, value):
    checkpoint = tiny_checkpoint()
    node = checkpoint["gmiou"]
    *parents, key = setting.split(".")
    for parent in parents:
        node = node[parent]
    node[key] = value
    torch.save(checkpoint, folder / "model.pth")
    return folder / "model.pth"


def test_the_model_has_the_weights_and_leaves_the_callers_state(tmp_path):
    path = save_tiny(tmp_path)
    with DefaultScope.overwrite_default_scope("mmdet"):
        seed = torch.get_rng_state()
        model, description = load_model(path)
        assert DefaultScope.get_current_instance().scope_name == "mmdet"
    assert torch.equal(seed, torch.get_rng_state()) and not model.training
    assert description.classes == ["building", "truck", "barge"]
    torch.testing.assert_close(dict(model.state_dict()), tiny_checkpoint()["state_dict"])


def plugin(**cfg):
    return [dict(cfg=dict(type="ConvModule", **cfg), position="after_conv1")]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("model.type", "bystander.Thing"),
        ("model.neck.type", "bystander"),
        ("model.neck._scope_", "bystander"),
        ("model.backbone.norm_cfg", dict(type="bystander.Thing")),
        ("model.backbone.plugins", plugin(padding_mode="bystander.Thing")),
        ("model.backbone.norm_cfg", [("type", "bystander.Thing")]),
        ("model.bbox_head.loss_angle.type", "bystander.Thing"),
    ],
)
def test_no_module_is_imported_on_the_files_word(tmp_path, monkeypatch, setting, value):
    (tmp_path / "bystander.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(GmiouError, match=r"bystander|outside a dict"):
        load_model(edited(tmp_path, setting, value))
    assert sys.modules.pop("bystander", None) is None


def test_no_config_is_executed(tmp_path):
    (tmp_path / "teacher.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    model = tiny_checkpoint()["gmiou"]["model"]
    model.update(
        type="mmdet.KnowledgeDistillationSingleStageDetector",
        teacher_config=str(tmp_path / "teacher.py"),
    )
    with pytest.raises(GmiouError, match=r"KnowledgeDistillation.*gmiou test"):
        load_model(edited(tmp_path, "model", model))
    assert not (tmp_path / "ran").exists()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(tmp_path):
    with pytest.raises(GmiouError):
        load_model(edited(tmp_path, "model.neck", Touches(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", ["init_cfg", "pretrained"])
def test_weights_that_the_config_names_are_not_read(tmp_path, key):
    absent = str(tmp_path / "absent.pth")
    value = dict(type="Pretrained", checkpoint=absent) if key == "init_cfg" else absent
    model, _ = load_model(edited(tmp_path, f"model.backbone.{key}", value))
    assert absent not in str(model.backbone.init_cfg)


def test_a_config_that_inherits_from_mmrotates_has_its_scope(tmp_path):
    model, _ = load_model(edited(tmp_path, "model._scope_", "mmrotate"))
    assert model.bbox_head.num_classes == 3


def test_a_users_backbone_works_once_it_is_registered(tmp_path, monkeypatch):
    class Mine(ResNet):
        pass

    path = edited(tmp_path, "model.backbone.type", "Mine")
    with pytest.raises(GmiouError, match=r"'Mine'.*--custom-imports"):
        load_model(path)
    monkeypatch.setitem(MODELS.module_dict, "Mine", Mine)
    assert isinstance(load_model(path)[0].backbone, Mine)


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("classes", "ship", "list of names"),
        ("classes", ["a", "b"], "num_classes"),
        ("classes", ["a", "b", "../c"], "file name"),
        ("input_size", 10**9, "input_size"),
        ("tile_size", "1024", "tile_size"),
        ("gap", 96, "gap"),
        ("bands", dict(order=[0]), "counted from 1"),
        ("model.neck.type", "subprocess.Popen", "not imported"),
        ("model.neck.type", "torch.fx.graph_module.GraphModule", "not built"),
        ("surplus", 1, "surplus"),
        ("model", None, "no model"),
        ("model.test_cfg", {"nms": {"type": "x"}}, "nms"),
        ("model.backbone.depth", 19, "depth"),
        ("model.backbone.type", 5, "not a name"),
        ("model.neck.num_outs", torch.ones(1), "plain data"),
        ("model.bbox_head.feat_channels", 32, "does not fit"),
        ("model.bbox_head.type", "mmdet.YOLOXHead", "gmiou test"),
        ("model.test_cfg", {"rcnn": {"nms": {"type": "print('ran')"}}}, "may be nms or"),
        ("model.neck.roi_layer", {"type": "nms"}, "may be RoIAlign"),
        ("format", 3, "upgrade"),
    ],
)
def test_a_malformed_description(tmp_path, setting, value, cause):
    with pytest.raises(GmiouError, match=cause) as error:
        load_model(edited(tmp_path, setting, value))
    assert "model.pth" in str(error.value) and "\n" not in str(error.value)
