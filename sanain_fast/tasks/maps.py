"""The maps that a segmenter makes of a whole scene: its classes, and its doubt about them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor, nn

from sanain_fast.data.preprocess.scene import Scene
from sanain_fast.nn import SANAIN
from sanain_fast.tasks import tiling

_RANGE = 1.25  # of the stretches, for a model that learned none


def _filled(
    network: tiling.Network,
    scene: Scene,
    device: torch.device,
    reduce: Callable[[Tensor], Tensor],
    dtype: DTypeLike,
) -> NDArray[Any]:
    whole = np.empty(scene.shape, dtype)
    for window, outputs in tiling.cells(network, scene, device):
        if not outputs.sum().isfinite():
            raise ValueError("the model's output is NaN or infinite")
        whole[window] = reduce(outputs).cpu().numpy()
    return whole


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def classes(model: nn.Module, scene: Scene) -> NDArray[np.uint8]:
    return _filled(model.eval(), scene, _device(model), lambda x: x.max(0).indices, np.uint8)


class _Probabilities(nn.Module):
    """Takes one copy at a time. A tile's six would otherwise outweigh a large volume."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, copies: Tensor) -> Tensor:
        return torch.cat([self.network(copy).softmax(1) for copy in copies.split(1)])


def variance(model: nn.Module, scene: Scene) -> NDArray[np.float32]:
    """Return the probabilities' variance over stretched copies, summed over the classes.

    Each axis is squeezed in one copy and stretched in another, whichever copies training took.
    """
    stretched, axes = isinstance(model, SANAIN), len(scene.shape)
    network = model.get_submodule("backbone") if stretched else model
    copies = SANAIN(
        _Probabilities(network),
        copies=2 * axes,
        scaling="crossed",
        init_range=_RANGE,
        fill="reflect",
        output="dense",
    )
    copies.to(device := _device(model)).eval()
    return _filled(
        lambda x: copies.moments(x)[1].sum(1, keepdim=True),
        scene,
        device,
        lambda x: x[0],
        np.float32,
    )
