"""`upsample` on Triton, in channels-last memory."""

import math

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import support
from sanain_fast.ops.upsample import OP, Upsample

_MAX_SIDE = 2**14  # positions are 32-bit multiples of the two sizes


def _resampled(spec: Upsample, source: Tensor, transposed: bool) -> Tensor:
    result = support.empty_channels_last(spec.x, spec.x.shape if transposed else spec.output_shape)
    skip = None if transposed or spec.skip is None else support.channels_last(spec.skip)
    options = spec.grids, spec.mode == "nearest", transposed
    support.kernels("upsample").resample(support.channels_last(source), skip, result, *options)
    return result


def _forward(spec: Upsample) -> Tensor:
    return _resampled(spec, spec.x, False)


def _backward(spec: Upsample, back: Backward) -> Gradients:
    return {"x": _resampled(spec, back.grads[0], True)}


def _limits(spec: Upsample) -> str | None:
    if any(side > _MAX_SIDE for side in (*spec.x.shape[2:], *spec.size)):
        return f"its kernel takes at most {_MAX_SIDE} pixels a side"
    return support.too_many(math.prod(spec.x.shape[2:])) or support.too_many(math.prod(spec.size))


_LAYOUT = support.channels_last_like
OP.add(support.route(Upsample, "kernel", _forward, _backward, _LAYOUT, limits=_limits))
