"""The steerable convolution of each stretched copy, or its mean and variance over the copies."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sanain_fast.reference._tensors import split_axis, wide
from sanain_fast.reference.copy_moments import mean_and_variance
from sanain_fast.reference.steerable_conv import steerable_conv
from sanain_fast.reference.warp_copies import warp_copies
from sanain_fast.steerable.basis import Basis


def stack_moments(copies: Tensor) -> Tensor:
    """Return [mean, variance] over the first axis."""
    return torch.stack(mean_and_variance(copies.to(wide(copies.dtype)))).to(copies.dtype)


def warp_conv(
    x: Tensor,
    scale: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    basis: Basis,
    stride: Sequence[int],
    padding: Sequence[int],
    moments: bool,
    fill: str,
) -> Tensor:
    copies = warp_copies(x, scale, fill).flatten(0, 1)
    y = steerable_conv(copies, weight, bias, basis, stride, padding)
    y = split_axis(y, 0, scale.shape[:2])
    return stack_moments(y) if moments else y
