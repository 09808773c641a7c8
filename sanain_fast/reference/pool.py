"""Max pooling, then a separable low-pass filter. Either may be left out."""

from collections.abc import Callable, Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.reference._tensors import constant
from sanain_fast.reference._tracing import untraced
from sanain_fast.steerable.group import Array


def _filter(taps: tuple[float, ...], ndim: int) -> Array:
    return np.prod(np.meshgrid(*[taps] * ndim), axis=0)


def pool(
    x: Tensor,
    window: Sequence[int],
    step: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    taps: Sequence[float],
    stride: Sequence[int],
    margin: Sequence[int],
) -> Tensor:
    with untraced():  # the older ONNX exporter must know the shape of a filter
        channels, ndim = x.shape[1], x.ndim - 2
    if window:
        largest: Callable[..., Tensor] = F.max_pool2d if ndim == 2 else F.max_pool3d
        x = largest(x, window, step, padding, dilation, ceil_mode)
    if taps:
        blur = constant(x, _filter, tuple(taps), ndim)
        filters = blur.expand(channels, 1, *[len(taps)] * ndim)
        convolve = F.conv2d if ndim == 2 else F.conv3d
        x = convolve(x, filters, None, stride, margin, 1, channels)
    return x
