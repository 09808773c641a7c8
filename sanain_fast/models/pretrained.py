"""timm's pretrained networks as backbones."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast.models.averaged import GridAverage

PREFIX = "timm:"
_HUB, _FOLDER = ("hf-hub:", "hf_hub:"), "local-dir:"
_NEEDED = ("input_size", "fixed_input_size", "mean", "std")  # of a network's `pretrained_cfg`

# What builds a network from the hub or a folder without them: timm's "name" for its architecture,
# its "options" and its "pretrained_cfg". It goes into JSON.
Architecture = Mapping[str, Any]


def _timm() -> Any:
    try:
        return import_module("timm")
    except ImportError:
        install = 'pip install "sanain-fast[pretrained]"'
        raise ValueError(f"a timm backbone needs an extra: {install}") from None
    except RuntimeError as error:
        raise ValueError(f"timm needs a torchvision built for this torch: {error}") from None


def absolute(backbone: str) -> str:
    """Return a backbone's name in a form that means the same from any working directory."""
    if not backbone.startswith(start := PREFIX + _FOLDER):
        return backbone
    return f"{start}{Path(backbone.removeprefix(start)).expanduser().resolve()}"


def architecture_of(backbone: str) -> Architecture | None:
    """Read the configuration of a network on the hub or in a folder. Any other has none."""
    name = backbone.removeprefix(PREFIX)
    if not name.startswith((*_HUB, _FOLDER)):
        return None
    hub = _timm().models._hub
    try:
        read = (
            hub.load_model_config_from_hf
            if name.startswith(_HUB)
            else hub.load_model_config_from_path
        )
        facts, architecture, options = read(name.partition(":")[2])
    except Exception as error:  # timm and the hub's client have many kinds
        raise ValueError(f"timm could not get {name}: {error}") from error
    needed = {key: facts[key] for key in _NEEDED if key in facts}
    return {"name": architecture, "options": options, "pretrained_cfg": needed}


class TimmNetwork(nn.Module):
    """The architecture alone, until `download` is called. So a stored run loads offline.

    It sees its input enlarged by `zoom`, or at the one size that it takes.
    """

    def __init__(
        self,
        name: str,
        num_classes: int,
        in_channels: int,
        zoom: int,
        architecture: Architecture | None = None,
    ) -> None:
        super().__init__()
        self.name, self.zoom = name, zoom
        self.options = {"num_classes": num_classes, "in_chans": in_channels}
        self.architecture, more = architecture or architecture_of(name), {}
        if self.architecture:
            # A file must not give the arguments with which timm would open other files.
            reserved = inspect.signature(_timm().create_model).parameters
            name, given = self.architecture["name"], self.architecture["options"]
            more = {key: value for key, value in given.items() if key not in reserved}
            more["pretrained_cfg"] = dict(self.architecture["pretrained_cfg"])
        if ":" in name or not _timm().is_model(name):
            raise ValueError(f"timm has no model {name!r}; one that it has is resnet18.a1_in1k")
        self.network: Any = self._create(name, pretrained=False, **more)
        facts: Any = self.network.pretrained_cfg
        self.size = tuple(facts["input_size"][1:]) if facts.get("fixed_input_size") else None

    def _create(self, name: str, /, **more: Any) -> nn.Module:
        try:
            return _timm().create_model(name, **more | self.options)
        except Exception as error:  # timm and the hub's client have many kinds
            raise ValueError(f"timm could not get {self.name}: {error}") from error

    def download(self) -> None:
        self.network.load_state_dict(self._create(self.name, pretrained=True).state_dict())

    def forward(self, x: Tensor) -> Tensor:
        if self.size or self.zoom > 1:
            x = F.interpolate(x, self.size, None if self.size else self.zoom, "bilinear")
        return self.network(x.contiguous(memory_format=torch.channels_last))


def build(
    name: str,
    num_classes: int,
    in_channels: int,
    pose: str,
    zoom: int = 1,
    architecture: Architecture | None = None,
) -> nn.Module:
    """Return the backbone "timm:NAME", without its weights."""
    network = TimmNetwork(name.removeprefix(PREFIX), num_classes, in_channels, zoom, architecture)
    return GridAverage(network, 2, turns=True, mirrors=False) if pose == "any" else network


def scale(name: str, architecture: Architecture | None) -> tuple[list[float], list[float]] | None:
    """Return the mean and the deviation with which a network standardises values in [0, 1]."""
    with torch.random.fork_rng(devices=[]):
        facts = TimmNetwork(name.removeprefix(PREFIX), 1, 3, 1, architecture).network.pretrained_cfg
    return (list(facts["mean"]), list(facts["std"])) if "mean" in facts else None


def architecture_in(model: nn.Module) -> Architecture | None:
    return next((m.architecture for m in model.modules() if isinstance(m, TimmNetwork)), None)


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
