"""A steerable convolution: expand the weights into a dense filter, then convolve."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.reference._tensors import constant
from sanain_fast.steerable.basis import Basis, filter_basis
from sanain_fast.steerable.fields import representation
from sanain_fast.steerable.group import Array


def _filters(basis: Basis) -> Array:
    return basis.filters


def _invariant(field: str) -> Array:
    return representation(field).invariant


def invariant_direction(like: Tensor, field: str) -> Tensor:
    """Return [field size], with ones on the channels that take a bias or a mean."""
    return constant(like, _invariant, field)


def expand_filter(weight: Tensor, basis: Basis) -> Tensor:
    """Return the dense filter [output channel, input channel, *kernel]."""
    blocks = torch.tensordot(weight, constant(weight, _filters, basis), dims=1)
    return blocks.transpose(1, 2).flatten(2, 3).flatten(0, 1)


def expand_bias(bias: Tensor, field: str) -> Tensor:
    """Return one bias a channel from one a field."""
    return (bias[:, None] * invariant_direction(bias, field)).flatten()


def steerable_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
) -> Tensor:
    basis = filter_basis(source, target, kernel_size, dilation)
    dense = expand_filter(weight, basis).to(x.dtype)
    offset = None if bias is None else expand_bias(bias, target).to(x.dtype)
    convolve = F.conv2d if basis.ndim == 2 else F.conv3d
    return convolve(x, dense, offset, stride, padding, dilation)
