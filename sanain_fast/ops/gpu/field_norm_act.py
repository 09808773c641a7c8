"""`field_norm_act` on Triton."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.core.spec import Outputs
from sanain_fast.ops.field_norm_act import OP, FieldNormAct
from sanain_fast.ops.gpu import support
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.representation import Pointwise, Representation

_MAX_FOURIER_SIZE = 32  # that a thread can hold


def _fourier_table(field: Representation, samples: int) -> Array:
    """Return the map to each sample and, transposed, back from it."""
    there, back = field.sampling(samples)
    return np.stack([there, back.T], 1)


def _size_and_step(field: Representation) -> tuple[int, int]:
    """Return a field's channels, and the distance from one invariant channel to the next."""
    return field.size, 1 if field.pointwise is Pointwise.CHANNELS else field.size


def _fields(spec: FieldNormAct, x: Tensor, statistics: Tensor) -> Any:
    """`x` is that of the spec, channels-last."""
    table = constant(statistics, _fourier_table, spec.field, spec.samples) if spec.sampled else None
    maps = (x, None if spec.residual is None else support.channels_last(spec.residual), table)
    moments = statistics if spec.batch_statistics else (spec.mean, spec.variance)
    vectors = (v if v is None else v.contiguous() for v in (spec.weight, spec.bias, *moments))
    options = (spec.eps, *_size_and_step(spec.field), spec.activation, spec.pool)
    return support.kernels("field_norm_act").Fields(*maps, *vectors, *options)


def statistics_of(spec: FieldNormAct, x: Tensor) -> Tensor:
    """Return the op's second result. `x` is that of the spec, channels-last."""
    if not spec.batch_statistics:
        return x.new_empty(0, dtype=wide(x.dtype))
    return support.kernels("field_norm_act").statistics(x, *_size_and_step(spec.field))


def _forward(spec: FieldNormAct) -> Outputs:
    x = support.channels_last(spec.x)
    statistics = statistics_of(spec, x)
    y = support.empty_channels_last(x, spec.output_shape)
    _fields(spec, x, statistics).forward(y)
    return y, statistics


def backward(spec: FieldNormAct, back: Backward) -> Gradients:
    (grad,), (statistics,) = back.grads, back.constants
    to_x, to_residual = (
        support.channels_last_like(getattr(spec, name)) if name in back.needs else None
        for name in ("x", "residual")
    )
    learns = "weight" in back.needs or "bias" in back.needs
    to_weight, to_bias = _fields(spec, support.channels_last(spec.x), statistics).backward(
        support.channels_last(grad), to_x, to_residual, learns, spec.batch_statistics
    )
    return {"x": to_x, "weight": to_weight, "bias": to_bias, "residual": to_residual}


def _limits(spec: FieldNormAct) -> str | None:
    if spec.sampled and spec.field.size > _MAX_FOURIER_SIZE:
        return f"its Fourier nonlinearity takes fields of up to {_MAX_FOURIER_SIZE} channels"
    return support.too_many(spec.x.shape[0] * math.prod(spec.x.shape[2:]))


OP.add(
    support.route(
        FieldNormAct, "kernel", _forward, backward, support.channels_last_like, limits=_limits
    )
)
