"""timm's pretrained networks as backbones."""

from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast.models.averaged import GridAverage

PREFIX = "timm:"


def _timm() -> Any:
    try:
        return import_module("timm")
    except ImportError:
        install = 'pip install "sanain-fast[pretrained]"'
        raise ValueError(f"a timm backbone needs an extra: {install}") from None
    except RuntimeError as error:
        raise ValueError(f"timm needs a torchvision built for this torch: {error}") from None


class TimmNetwork(nn.Module):
    """The architecture alone, until `download` is called. So a stored run loads offline.

    It sees its input enlarged by `zoom`, or at the one size that it takes.
    """

    def __init__(self, name: str, num_classes: int, in_channels: int, zoom: int) -> None:
        super().__init__()
        if not _timm().is_model(name):
            raise ValueError(f"timm has no model {name!r}; one that it has is resnet18.a1_in1k")
        self.name, self.zoom = name, zoom
        self.options = {"num_classes": num_classes, "in_chans": in_channels}
        self.network: Any = self._create(pretrained=False)
        facts: Any = self.network.pretrained_cfg
        self.size = tuple(facts["input_size"][1:]) if facts.get("fixed_input_size") else None

    def _create(self, pretrained: bool) -> nn.Module:
        try:
            return _timm().create_model(self.name, pretrained=pretrained, **self.options)
        except Exception as error:  # timm and the hub's client have many kinds
            raise ValueError(f"timm could not get {self.name}: {error}") from error

    def download(self) -> None:
        self.network.load_state_dict(self._create(pretrained=True).state_dict())

    def forward(self, x: Tensor) -> Tensor:
        if self.size or self.zoom > 1:
            x = F.interpolate(x, self.size, None if self.size else self.zoom, "bilinear")
        return self.network(x.contiguous(memory_format=torch.channels_last))


def build(name: str, num_classes: int, in_channels: int, pose: str, zoom: int = 1) -> nn.Module:
    """Return the backbone "timm:NAME", without its weights."""
    network = TimmNetwork(name.removeprefix(PREFIX), num_classes, in_channels, zoom)
    return GridAverage(network, 2, turns=True, mirrors=False) if pose == "any" else network


def last_layer(model: nn.Module) -> nn.Linear:
    """Return the layer that gives the outputs of a model's one timm network."""
    (found,) = (module for module in model.modules() if isinstance(module, TimmNetwork))
    layer = found.network.get_classifier()
    if not isinstance(layer, nn.Linear):
        raise ValueError(
            f"--freeze needs a network that ends in one linear layer, not {found.name}"
        )
    return layer


def download(model: nn.Module) -> nn.Module:
    """Give every timm network in a model its published weights."""
    for module in model.modules():
        if isinstance(module, TimmNetwork):
            module.download()
    return model
