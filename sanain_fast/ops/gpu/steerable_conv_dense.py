"""The dense `steerable_conv`: one Triton launch expands the filter, and cuDNN convolves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.steerable_conv_filter import bias_gradient, contract, expand
from sanain_fast.ops.registry import Gradients
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.reference.steerable_conv import expand_bias
from sanain_fast.steerable.basis import Basis, filter_basis
from sanain_fast.steerable.group import Array


def _channels_last_filters(basis: Basis) -> Array:
    return np.ascontiguousarray(np.moveaxis(basis.filters, 2, -1).reshape(len(basis), -1))


def _by_fields(dense: Tensor, weight: Tensor, basis: Basis) -> Tensor:
    """View a channels-last filter as [1, output field, (channel, tap), input field, channel]."""
    return dense.movedim(1, -1).view(1, weight.shape[0], -1, weight.shape[1], basis.source.size)


class _Filter:
    """A layer's dense filter, and the arguments with which `aten.convolution` takes it."""

    def __init__(
        self,
        x: Tensor,
        weight: Tensor,
        source: str,
        target: str,
        kernel_size: int,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: int,
    ) -> None:
        self.basis = basis = filter_basis(source, target, kernel_size, dilation)
        self.table = constant(x.new_empty(0, dtype=wide(x.dtype)), _channels_last_filters, basis)
        shape = (weight.shape[0] * basis.target.size, x.shape[1], *basis.stencils.shape[1:])
        self.dense = support.empty_channels_last(x, shape)
        expand(weight, self.table, _by_fields(self.dense, weight, basis))
        self.options = (stride, padding, [dilation] * basis.ndim, False, [0] * basis.ndim, 1)


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    made = _Filter(x, weight, *options)
    offset = None if bias is None else expand_bias(bias, made.basis.target.name).to(x.dtype)
    y = torch.convolution(support.channels_last(x), made.dense, offset, *made.options)
    return support.channels_last(y)


def backward(
    grads: list[Tensor],
    constants: list[Tensor],
    needs: list[bool],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *options: Any,
) -> Gradients:
    made = _Filter(x, weight, *options)  # expanded again, since keeping it would cost memory
    grad = support.channels_last(grads[0])
    grad_x, grad_dense, _ = torch.ops.aten.convolution_backward(
        grad, support.channels_last(x), made.dense, None, *made.options, [*needs[:2], False]
    )
    found: list[Tensor | None] = [None, None, None]
    if needs[0]:
        found[0] = support.channels_last(grad_x)
    if needs[1]:
        expanded = _by_fields(support.channels_last(grad_dense), weight, made.basis)
        found[1] = contract(expanded, made.table, weight.shape[1])
    if needs[2]:
        found[2] = bias_gradient(grad, made.basis.target.name)
    return found
