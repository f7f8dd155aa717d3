"""timm's networks as backbones."""

from collections.abc import Sequence
from typing import Any

from mmengine.model import BaseModule
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from gmiou_mmrotate.errors import GmiouError


class TimmBackbone(BaseModule):
    """The maps of one of timm's architectures. Building it reads no file and downloads nothing.

    Args:
        name: An architecture with maps at several strides, such as `"resnet18"`.
        max_stride: The stages beyond this stride are left out.
        frozen_stride: The layers up to this stride do not learn. With 0, all do.
        init_cfg: `dict(type="Pretrained", checkpoint="hf://timm/MODEL")`, or a local file.
    """

    def __init__(
        self, name: str, max_stride: int = 32, frozen_stride: int = 0, init_cfg: Any = None
    ) -> None:
        super().__init__(init_cfg)
        self.network = _architecture(name)
        stages = list(self.network.feature_info)
        last_at = {stage["reduction"]: index for index, stage in enumerate(stages)}
        self._stages = [index for stride, index in last_at.items() if stride <= max_stride]
        if not self._stages or frozen_stride not in (0, *last_at):
            raise GmiouError(f"{name} has maps at the strides {', '.join(map(str, last_at))} only")
        ends = stages[last_at[frozen_stride]]["module"] if frozen_stride else None
        self._frozen = _layers_up_to(self.network, ends) if ends else []
        self.network.prune_intermediate_layers(self._stages, prune_norm=True, prune_head=True)
        for layer in self._frozen:
            layer.requires_grad_(False)

    def init_weights(self) -> None:
        if not self.init_cfg:
            return
        if self.init_cfg.get("type") != "Pretrained":
            raise GmiouError("TimmBackbone's init_cfg must be None, or of the type Pretrained")
        source = self.init_cfg["checkpoint"]
        weights = CheckpointLoader.load_checkpoint(source, "cpu")
        weights = weights.get("state_dict", weights)
        for name, own in self.network.state_dict().items():
            if name in weights and weights[name].shape == own.shape:
                own.copy_(weights[name])
            elif not name.endswith("num_batches_tracked"):
                raise GmiouError(
                    f"{source} does not fit this backbone's {name}: set "
                    "model.backbone.init_cfg.checkpoint to weights of the same architecture"
                )

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for layer in self._frozen:
            layer.eval()
        return self

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        return self.network.forward_intermediates(
            images, indices=self._stages, stop_early=True, intermediates_only=True
        )


def _architecture(name: str) -> Any:
    try:
        import timm
    except ImportError as error:
        raise GmiouError("this model's backbone needs timm: pip install timm") from error
    # timm would fetch a name such as hf-hub:OWNER/MODEL, and a checkpoint may not ask for that.
    if name not in timm.list_models():
        raise GmiouError(f"timm has no architecture {name!r:.60}: timm.list_models() names them")
    network = timm.create_model(name, pretrained=False)
    if not hasattr(network, "prune_intermediate_layers"):
        raise GmiouError(f"timm's {name} does not give its stages' maps: choose another")
    return network


def _layers_up_to(network: nn.Module, last: str) -> list[nn.Module]:
    """The modules that are defined before `last`, and itself, without those that hold it."""
    layers = []
    for name, module in network.named_modules():
        if name and not last.startswith(f"{name}."):
            layers.append(module)
        if name == last:
            break
    return layers
