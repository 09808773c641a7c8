"""`warp_conv` on Triton. A first layer has few input channels, so its filter is expanded."""

import math
from typing import Any

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients, contiguous_like
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.gpu import support
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.warp_conv import OP, WarpConv
from sanain_fast.ops.warp_copies import OP as COPIES
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.reference.steerable_conv import expand_bias, expand_filter, invariant_direction
from sanain_fast.reference.warp_conv import stack_moments
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array


def _layout(tensor: Tensor) -> Tensor:
    return support.copies_like(tensor) if tensor.ndim > 4 else contiguous_like(tensor)


def _convolution(spec: WarpConv) -> Any:
    dense = expand_filter(spec.weight, spec.basis).to(spec.x.dtype)
    operands = (spec.x.contiguous(), spec.scale.contiguous(), dense.contiguous())
    options = (spec.stride, spec.padding, spec.basis.dilation, support.dot_precision(spec.x.dtype))
    return support.kernels("warp_conv").Convolution(*operands, *options, spec.fill == "reflect")


def _result(like: Tensor, conv: Any, count: int) -> Tensor:
    shape = (count, len(conv.x), len(conv.dense), *conv.out_sizes)
    return support.empty_channels_last(like, shape, 2)


def _forward(spec: WarpConv) -> Tensor:
    conv = _convolution(spec)
    y = _result(spec.x, conv, 2 if spec.moments else len(spec.scale))
    offset = None if spec.bias is None else expand_bias(spec.bias, spec.basis.target)
    conv.forward(offset, y, spec.moments)
    return y


def _through_moments(grad: Tensor, conv: Any) -> Tensor:
    """Return the gradient to each copy's convolution, which has to be computed again for it."""
    to_mean, to_variance = grad.to(wide(grad.dtype)) / len(conv.scale)
    y = _result(to_mean, conv, len(conv.scale))
    conv.forward(None, y, False)
    return y.sub_(y.mean(0)).mul_(2 * to_variance).add_(to_mean).to(grad.dtype)


def _flat_filters(basis: Basis) -> Array:
    return basis.filters().reshape(len(basis), -1).T


def _to_weight(to_dense: Tensor, weight: Tensor, basis: Basis) -> Tensor:
    """The transpose of `expand_filter`."""
    blocks = to_dense.view(len(weight), basis.target.size, weight.shape[1], -1).transpose(1, 2)
    return blocks.flatten(2) @ constant(to_dense, _flat_filters, basis)


def _backward(spec: WarpConv, back: Backward) -> Gradients:
    conv, (given,) = _convolution(spec), back.grads
    grad = support.channels_last(_through_moments(given, conv) if spec.moments else given, 2)
    found = {}
    if "x" in back.needs:
        gather = support.kernels("warp_copies").input_gradient
        found["x"] = gather(conv.copies_gradient(grad), conv.x, conv.scale, conv.reflect)
        if spec.x.ndim > 4:  # `_layout` cannot tell a batch of volumes from copies of images
            found["x"] = _layout(spec.x).copy_(found["x"])
    if "scale" in back.needs or "weight" in back.needs:
        to_dense, found["scale"] = conv.parameter_gradients(grad, "scale" in back.needs)
        found["weight"] = _to_weight(to_dense, spec.weight, spec.basis)
    if "bias" in back.needs:
        shifted = given[:1] if spec.moments else grad  # a bias moves the mean, not the variance
        sums = shifted.sum((0, 1, *range(3, grad.ndim)), dtype=wide(grad.dtype))
        direction = invariant_direction(sums, spec.basis.target)
        found["bias"] = (sums.view(len(spec.weight), -1) * direction).sum(1)
    return found


def _limits(spec: WarpConv) -> str | None:
    padded = (size + 2 * pad for size, pad in zip(spec.x.shape[2:], spec.padding, strict=True))
    return support.too_many(math.prod(padded)) or support.too_dense(spec.basis)


OP.add(
    support.route(
        WarpConv,
        "dense",
        _forward,
        _backward,
        _layout,
        limits=_limits,
        speculative=True,
        tensor_cores=True,
        multiplies=lambda spec: len(spec.scale) * spec.conv(spec.x).dense_multiplies(),
    )
)


def _apart(spec: WarpConv) -> Tensor:
    """The two ops, each on its own best route."""
    copies = COPIES.overload(spec.x, spec.scale, spec.fill).flatten(0, 1)
    y = CONV.overload(*spec.conv(copies).flat()).unflatten(0, spec.scale.shape[:2])
    return stack_moments(y) if spec.moments else y


def _off_gpu(spec: WarpConv) -> str | None:
    return None if spec.x.is_cuda else "it takes only a GPU's tensors"


OP.add(Route("apart", "apart", _apart, _off_gpu, rank=40, speculative=True))
