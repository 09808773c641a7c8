"""The route "patches" of `steerable_conv`, for a first layer.

cuDNN keeps its tensor cores idle on a few input channels. So each window becomes the channels of
one pixel, and cuDNN convolves those with a 1×1 filter. A channel of ones carries the bias.
"""

import math
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import steerable_conv_dense as dense
from sanain_fast.ops.gpu import support
from sanain_fast.ops.steerable_conv import OP, SteerableConv
from sanain_fast.reference.steerable_conv import bias_gradient, expand_bias

_ALIGNED = 8  # the channels that cuDNN reads at once
_MOST_CHANNELS = 16  # it compiles anew for each count
_MOST_GROWTH = 4  # the patches' memory, as a multiple of the result's
_PIXELS, _TERMS = 128, 32  # of a program's tile


def _terms(spec: SteerableConv) -> int:
    return spec.x.shape[1] * math.prod(spec.basis.shape)


def _row(spec: SteerableConv) -> int:
    used = _terms(spec) + (spec.bias is not None)
    return used + -used % _ALIGNED


def _three(values: Any, fill: int = 1) -> tuple[int, ...]:
    return support.kernels("_common").three_axes(values, fill)


def _geometry(spec: SteerableConv) -> tuple[tuple[int, ...], tuple[Any, ...]]:
    """Return the sizes and the constants that both kernels take."""
    window = _three(spec.basis.shape), _three(spec.stride), _three(spec.padding, 0)
    sizes = *_three(spec.x.shape[2:]), *_three(spec.output_shape[2:])
    return sizes, (spec.x.shape[1], *window, spec.basis.dilation)


def _patches(spec: SteerableConv) -> Tensor:
    x, row, (batch, _, *sides) = spec.x, _row(spec), spec.output_shape
    patches, pixels = support.empty_channels_last(x, (batch, row, *sides)), batch * math.prod(sides)
    sizes, constants = _geometry(spec)
    terms = min(_TERMS, 1 << (row - 1).bit_length())
    support.kernels("patches").write_patches[(-(-pixels // _PIXELS),)](
        *(x, patches, pixels, *sizes, *x.stride()[:2], *_three(x.stride()[2:], 0)),
        *(*constants, row, _PIXELS, terms),
        num_warps=8 if x.ndim == 5 and x.element_size() > 2 else 4,  # or it would spill
        num_stages=1,
        **support.LAUNCH,
    )
    return patches


def _input_gradient(spec: SteerableConv, to_patches: Tensor) -> Tensor:
    to_x, (sizes, constants) = support.channels_last_like(spec.x), _geometry(spec)
    pixels, wide = len(to_x) * math.prod(sizes[:3]), support.kernels("_common").wide(to_x)
    support.kernels("patches").sum_patches[(-(-pixels // _PIXELS), to_x.shape[1])](
        *(to_patches, to_x, pixels, to_patches.shape[1], *sizes, *constants, _PIXELS, wide),
        num_stages=1,
        **support.LAUNCH,
    )
    return to_x


def _matrix(spec: SteerableConv, made: dense.Filter) -> Tensor:
    """Return the filter as [output channel, term]."""
    matrix, terms = made.dense.new_zeros(len(made.dense), _row(spec)), _terms(spec)
    matrix[:, :terms] = made.dense.movedim(1, -1).flatten(1)
    if spec.bias is not None:
        matrix[:, terms] = expand_bias(spec.bias, spec.basis.target)
    return matrix


def _pointwise(matrix: Tensor, ndim: int) -> tuple[Tensor, tuple[Any, ...]]:
    """Return the matrix as a channels-last filter, and the options of its convolution."""
    ones, zeros = [1] * ndim, [0] * ndim
    return matrix.view(len(matrix), *ones, -1).movedim(-1, 1), (ones, zeros, ones, False, zeros, 1)


def _forward(spec: SteerableConv) -> Tensor:
    filters, options = _pointwise(_matrix(spec, dense.Filter(spec)), spec.basis.ndim)
    return support.channels_last(torch.convolution(_patches(spec), filters, None, *options))


def _backward(spec: SteerableConv, back: Backward) -> Gradients:
    made, terms, grad = dense.Filter(spec), _terms(spec), support.channels_last(back.grads[0])
    matrix, found = _matrix(spec, made), {}
    if "weight" in back.needs or "bias" in back.needs:
        filters, options = _pointwise(matrix, spec.basis.ndim)
        to_matrix = torch.ops.aten.convolution_backward(
            grad, _patches(spec), filters, None, *options, [False, True, False]
        )[1].flatten(1)
        to_dense = to_matrix[:, :terms].unflatten(1, (*spec.basis.shape, -1)).movedim(-1, 1)
        found["weight"] = dense.weight_gradient(spec, made, to_dense)
        if "bias" in back.needs:
            found["bias"] = bias_gradient(to_matrix[None, :, terms], spec.basis.target)
    if "x" in back.needs:
        found["x"] = _input_gradient(spec, matrix.T @ grad.movedim(1, -1).flatten(0, -2).T)
    return found


def _limits(spec: SteerableConv) -> str | None:
    if spec.groups > 1:
        return "it takes no groups"
    if spec.x.shape[1] > _MOST_CHANNELS:
        return f"it is for first layers, of up to {_MOST_CHANNELS} input channels"
    pixels = len(spec.x) * max(math.prod(spec.x.shape[2:]), math.prod(spec.output_shape[2:]))
    return support.too_many(pixels) or support.too_dense(spec.basis)


def _drawback(spec: SteerableConv) -> str | None:
    if spec.x.shape[1] >= _ALIGNED:
        return "cuDNN is quick on so many input channels"
    large = _row(spec) > _MOST_GROWTH * spec.output_shape[1]
    return "its patches would take far more memory than the result" if large else None


ROUTE = support.route(
    SteerableConv,
    "patches",
    _forward,
    _backward,
    support.channels_last_like,
    limits=_limits,
    drawback=_drawback,
    rank=32,
    speculative=True,
    multiplies=SteerableConv.dense_multiplies,
)
OP.add(ROUTE)
