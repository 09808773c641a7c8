"""The dense `steerable_conv`: one Triton launch expands the filter, and cuDNN convolves."""

import numpy as np
import torch
from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.bias import add_bias, bias_gradient
from sanain_fast.ops.gpu.steerable_conv_filter import contract, expand
from sanain_fast.ops.steerable_conv import OP, SteerableConv
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array


def _channels_last_filters(basis: Basis) -> Array:
    return np.ascontiguousarray(np.moveaxis(basis.filters(), 2, -1).reshape(len(basis), -1))


def _by_fields(dense: Tensor, weight: Tensor, basis: Basis) -> Tensor:
    """View a channels-last filter as [1, output field, (channel, tap), input field, channel]."""
    return dense.movedim(1, -1).view(1, weight.shape[0], -1, weight.shape[1], basis.source.size)


class Filter:
    """A layer's dense filter, and the arguments with which `aten.convolution` takes it."""

    def __init__(self, spec: SteerableConv) -> None:
        x, basis, ndim = spec.x, spec.basis, spec.basis.ndim
        self.table = constant(x.new_empty(0, dtype=wide(x.dtype)), _channels_last_filters, basis)
        channels = spec.fields_out * basis.target.size, x.shape[1] // spec.groups
        shape = (*channels, *basis.stencils.shape[1:])
        self.dense = support.empty_channels_last(x, shape)
        expand(spec.weight, self.table, _by_fields(self.dense, spec.weight, basis))
        geometry = spec.stride, spec.padding, [basis.dilation] * ndim
        self.options = (*geometry, False, [0] * ndim, spec.groups)


def weight_gradient(spec: SteerableConv, made: Filter, to_dense: Tensor) -> Tensor:
    expanded = _by_fields(support.channels_last(to_dense), spec.weight, spec.basis)
    return contract(expanded, made.table, spec.weight.shape[1])


def forward(spec: SteerableConv) -> Tensor:
    made = Filter(spec)
    y = torch.convolution(support.channels_last(spec.x), made.dense, None, *made.options)
    y = support.channels_last(y)
    if spec.bias is not None:
        add_bias(y, spec.bias, spec.basis.target)
    return y


def backward(spec: SteerableConv, back: Backward) -> Gradients:
    made = Filter(spec)  # expanded again, since keeping it would cost memory
    grad = support.channels_last(back.grads[0])
    wanted = ["x" in back.needs, "weight" in back.needs, False]
    grad_x, grad_dense, _ = torch.ops.aten.convolution_backward(
        grad, support.channels_last(spec.x), made.dense, None, *made.options, wanted
    )
    found = {}
    if "x" in back.needs:
        found["x"] = support.channels_last(grad_x)
    if "weight" in back.needs:
        found["weight"] = weight_gradient(spec, made, grad_dense)
    if "bias" in back.needs:
        found["bias"] = bias_gradient(grad, spec.basis.target)
    return found


ROUTE = support.route(
    SteerableConv,
    "dense",
    forward,
    backward,
    support.channels_last_like,
    limits=lambda spec: support.too_dense(spec.basis),
    rank=30,
    multiplies=SteerableConv.dense_multiplies,
)
OP.add(ROUTE)
