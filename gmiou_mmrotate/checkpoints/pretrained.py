"""Backbone weights from `hf://OWNER/MODEL` or a local `.safetensors` file, for `init_cfg`."""

from pathlib import Path
from typing import Any

from torch import Tensor

from gmiou_mmrotate.errors import GmiouError

_HUB, _FILE = "hf://", "model.safetensors"
SOURCES = [_HUB, r"[^:]*\.safetensors$"]


def _download(model: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # A download asks the server for news even of a file that it has, and writes to the cache.
        cached = try_to_load_from_cache(model, _FILE)
        return cached if isinstance(cached, str) else hf_hub_download(model, _FILE)
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise GmiouError(
            f"cannot download {model} from huggingface.co: {cause}. For a local file, pass "
            "--cfg-options model.backbone.init_cfg.checkpoint=FILE"
        ) from error


def load_from_safetensors(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    # Not at the top: this module loads along with MMEngine's runner, whatever the config.
    from safetensors.torch import load_file

    path = _download(filename.removeprefix(_HUB)) if filename.startswith(_HUB) else filename
    weights = load_file(Path(path).expanduser())
    # A backbone has no use for the ImageNet classifier.
    return {name: value for name, value in weights.items() if not name.startswith("fc.")}
