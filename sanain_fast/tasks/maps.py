"""The maps that a segmenter makes of a whole sample: its classes, and its doubt about them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor, nn

from sanain_fast.data.preprocess.whole import WholeSample
from sanain_fast.nn import SANAIN
from sanain_fast.tasks import tiling

_RANGE = 1.25  # of the stretches, for a model that learned none


class Prediction(NamedTuple):
    """All that is predicted of one sample.

    Attributes:
        mask: with the values that are written. `no_data` is the one where the sample has none.
        totals: what `Task.rows` takes of this sample.
        objects: the columns of a table with a row for each object, if the task finds them.
    """

    mask: NDArray[Any]
    totals: Tensor
    palette: NDArray[np.uint8] | None = None
    no_data: int | None = None
    objects: Mapping[str, NDArray[Any]] | None = None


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


def reduced(
    model: nn.Module, sample: WholeSample, reduce: Callable[[Tensor], Tensor]
) -> NDArray[np.uint8]:
    """Return the byte that `reduce` makes of each pixel's outputs."""
    return _filled(model.eval(), sample, _device(model), reduce, np.uint8)


def classes(model: nn.Module, sample: WholeSample) -> NDArray[np.uint8]:
    return reduced(model, sample, lambda x: x.max(0).indices)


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
