"""A steerable convolution: expand the weights into a dense filter, then convolve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.reference._tensors import constant, split_axis, wide
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.representation import Representation

MAX_DENSE_SIZE = 2**23  # of a basis that is tabulated as dense filters


def invariant_direction(like: Tensor, field: Representation) -> Tensor:
    """Return [field size]: how much of a bias or a mean each channel takes."""
    return constant(like, getattr, field, "invariant")


def _coupling_entries(basis: Basis, column: int) -> NDArray[Any]:
    """List the couplings' filters, places in [target, source, stencil], or factors."""
    shape = basis.target.size, basis.source.size, len(basis.stencils)
    grid = np.arange(np.prod(shape)).reshape(shape)
    entries = [
        (np.full(c.tensor.shape, index), grid[c.target, c.source, c.stencils], c.tensor)[column]
        for index, c in enumerate(basis.couplings)
    ]
    return np.concatenate(entries, axis=None)


def _blocks_by_factors(weight: Tensor, basis: Basis) -> Tensor:
    """Sum the couplings between irreps first, and only then go to channels and taps."""
    filters, places, factors = (constant(weight, _coupling_entries, basis, i) for i in range(3))
    shape = basis.target.size, basis.source.size, len(basis.stencils)
    coupled = weight.new_zeros(*weight.shape[:2], int(np.prod(shape)))
    terms = weight.index_select(2, filters) * factors
    coupled = coupled.scatter_add(2, places.expand_as(terms), terms)
    left, right = (constant(weight, getattr, f, "to_irreps") for f in (basis.target, basis.source))
    mixed = torch.einsum("oiabs,at,bu->oitus", split_axis(coupled, 2, shape), left, right)
    return torch.tensordot(mixed, constant(weight, getattr, basis, "stencils"), dims=1)


def expand_filter(weight: Tensor, basis: Basis) -> Tensor:
    """Return the dense filter [output channel, input channel, *kernel]."""
    if basis.dense_size <= MAX_DENSE_SIZE:
        blocks = torch.tensordot(weight, constant(weight, Basis.filters, basis), dims=1)
    else:
        blocks = _blocks_by_factors(weight, basis)
    return blocks.transpose(1, 2).flatten(2, 3).flatten(0, 1)


def expand_bias(bias: Tensor, field: Representation) -> Tensor:
    """Return one bias a channel from one a field."""
    return (bias[:, None] * invariant_direction(bias, field)).flatten()


def bias_gradient(grad: Tensor, field: Representation) -> Tensor:
    """Return the gradient to one bias a field, in float32 or wider, from that to the result."""
    sums = grad.sum([0, *range(2, grad.ndim)], dtype=wide(grad.dtype))
    return (sums.view(-1, field.size) * invariant_direction(sums, field)).sum(1)


def steerable_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    basis: Basis,
    stride: Sequence[int],
    padding: Sequence[int],
    groups: int = 1,
) -> Tensor:
    dense = expand_filter(weight, basis).to(x.dtype)
    offset = None if bias is None else expand_bias(bias, basis.target).to(x.dtype)
    convolve = F.conv2d if basis.ndim == 2 else F.conv3d
    return convolve(x, dense, offset, stride, padding, basis.dilation, groups)
