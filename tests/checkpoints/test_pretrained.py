from unittest.mock import Mock

import pytest
import torch

from gmiou_mmrotate.checkpoints.pretrained import load_from_safetensors
from gmiou_mmrotate.errors import GmiouError

hub = pytest.importorskip("huggingface_hub")
SOCKS = ImportError("Using SOCKS proxy, but the 'socksio' package is not installed.\nInstall it.")
READ_ONLY = PermissionError(13, "Permission denied", "/cache/hub")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("fault", "words"),
    [(SOCKS, "'socksio' package is not installed"), (READ_ONLY, "denied: '/cache/hub'")],
)
def test_a_failed_download_gives_the_librarys_message(cache, monkeypatch, fault, words):
    monkeypatch.setattr(hub, "hf_hub_download", Mock(side_effect=fault))
    with pytest.raises(GmiouError) as raised:
        load_from_safetensors("hf://owner/net")
    (line,) = str(raised.value).splitlines()
    assert words in line and "init_cfg.checkpoint=FILE" in line


def test_cached_weights_need_no_network(cache, monkeypatch):
    from safetensors.torch import save_file

    model, commit = cache / "models--owner--net", "a" * 40
    (snapshot := model / "snapshots" / commit).mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text(commit)
    save_file({"w": torch.ones(1), "fc.w": torch.ones(1)}, snapshot / "model.safetensors")
    monkeypatch.setattr(hub, "hf_hub_download", Mock(side_effect=SOCKS))
    assert list(load_from_safetensors("hf://owner/net")) == ["w"]
