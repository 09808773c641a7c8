"""The maps that a segmenter makes of a whole sample: its classes, and its doubt about them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor, nn

from sanain_fast.data.preprocess.whole import WholeSample
from sanain_fast.nn import SANAIN
from sanain_fast.tasks import tiling

_RANGE = 1.25  # of the stretches, for a model that learned none


def _filled(
    network: tiling.Network,
    sample: WholeSample,
    device: torch.device,
    reduce: Callable[[Tensor], Tensor],
    dtype: DTypeLike,
) -> NDArray[Any]:
    whole = np.empty(sample.shape, dtype)
    for window, outputs in tiling.cells(network, sample, device):
        if not outputs.sum().isfinite():
            raise ValueError("the model's output is NaN or infinite")
        whole[window] = reduce(outputs).cpu().numpy()
    return whole


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def classes(model: nn.Module, sample: WholeSample) -> NDArray[np.uint8]:
    return _filled(model.eval(), sample, _device(model), lambda x: x.max(0).indices, np.uint8)


class _Probabilities(nn.Module):
    """Runs one copy at a time, since all copies of a tile would need too much memory."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, copies: Tensor) -> Tensor:
        return torch.cat([self.network(copy).softmax(1) for copy in copies.split(1)])


def variance(model: nn.Module, sample: WholeSample) -> NDArray[np.float32]:
    """Return the probabilities' variance over stretched copies, summed over the classes.

    Each axis is squeezed in one copy and stretched in another, whichever copies training took.
    """
    stretched, axes = isinstance(model, SANAIN), len(sample.shape)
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

    def doubt(x: Tensor) -> Tensor:
        return copies.moments(x)[1].sum(1, keepdim=True)

    return _filled(doubt, sample, device, lambda x: x[0], np.float32)
