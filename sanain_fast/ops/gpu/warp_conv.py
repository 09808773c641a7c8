"""`warp_conv` on Triton. A first layer has few input channels, so its filter is expanded."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sanain_fast.ops.gpu import support
from sanain_fast.ops.registry import Gradients, contiguous_like
from sanain_fast.ops.warp_conv import OP
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.reference.steerable_conv import expand_bias, expand_filter, invariant_direction
from sanain_fast.steerable.basis import Basis, filter_basis
from sanain_fast.steerable.group import Array


def _layout(tensor: Tensor) -> Tensor:
    return support.copies_like(tensor) if tensor.ndim > 4 else contiguous_like(tensor)


def _convolution(
    x: Tensor,
    scale: Tensor,
    weight: Tensor,
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
) -> Any:
    dense = expand_filter(weight, filter_basis(source, target, kernel_size, dilation)).to(x.dtype)
    operands = (x.contiguous(), scale.contiguous(), dense.contiguous())
    options = (stride, padding, dilation, support.dot_precision(x.dtype))
    return support.kernels("warp_conv").Convolution(*operands, *options)


def _result(like: Tensor, conv: Any, count: int) -> Tensor:
    shape = (count, len(conv.x), len(conv.dense), *conv.out_sizes)
    return support.empty_channels_last(like, shape, 2)


def _forward(x: Tensor, scale: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    *options, moments = rest
    conv = _convolution(x, scale, weight, *options)
    y = _result(x, conv, 2 if moments else len(scale))
    conv.forward(None if bias is None else expand_bias(bias, options[1]), y, moments)
    return y


def _through_moments(grad: Tensor, conv: Any) -> Tensor:
    """Return the gradient to each copy's convolution, which has to be computed again for it."""
    to_mean, to_variance = grad.to(wide(grad.dtype)) / len(conv.scale)
    y = _result(to_mean, conv, len(conv.scale))
    conv.forward(None, y, False)
    return y.sub_(y.mean(0)).mul_(2 * to_variance).add_(to_mean).to(grad.dtype)


def _flat_filters(basis: Basis) -> Array:
    return basis.filters.reshape(len(basis), -1).T


def _to_weight(to_dense: Tensor, weight: Tensor, basis: Basis) -> Tensor:
    """The transpose of `expand_filter`."""
    blocks = to_dense.view(len(weight), basis.target.size, weight.shape[1], -1).transpose(1, 2)
    return blocks.flatten(2) @ constant(to_dense, _flat_filters, basis)


def _backward(
    grads: list[Tensor],
    constants: list[Tensor],
    needs: list[bool],
    x: Tensor,
    scale: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *rest: Any,
) -> Gradients:
    *options, moments = rest
    source, target, kernel_size, _, _, dilation = options
    conv = _convolution(x, scale, weight, *options)
    grad = support.channels_last(_through_moments(grads[0], conv) if moments else grads[0], 2)
    to_x = to_scale = to_weight = to_bias = None
    if needs[0]:
        gather = support.kernels("warp_copies").input_gradient
        to_x = gather(conv.copies_gradient(grad), conv.x, conv.scale)
        if x.ndim > 4:  # `_layout` cannot tell a batch of volumes from copies of images
            to_x = _layout(x).copy_(to_x)
    if needs[1] or needs[2]:
        to_dense, to_scale = conv.parameter_gradients(grad, needs[1])
        basis = filter_basis(source, target, kernel_size, dilation)
        to_weight = _to_weight(to_dense, weight, basis)
    if needs[3]:
        shifted = grads[0][:1] if moments else grad  # a bias moves the mean, not the variance
        sums = shifted.sum((0, 1, *range(3, grad.ndim)), dtype=wide(grad.dtype))
        to_bias = (sums.view(len(weight), -1) * invariant_direction(sums, target)).sum(1)
    return to_x, to_scale, to_weight, to_bias


def _limits(x: Tensor, *rest: Any) -> str | None:
    padding = rest[-3]
    padded = (size + 2 * pad for size, pad in zip(x.shape[2:], padding, strict=True))
    return support.too_many(math.prod(padded))


OP.add(support.backend(OP, _forward, _backward, _layout, limits=_limits))
