"""`field_norm_act` on Triton."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from sanain_fast.ops.field_norm_act import OP
from sanain_fast.ops.gpu import support
from sanain_fast.ops.registry import Gradients, Outputs
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.steerable.fields import fourier_samples, representation
from sanain_fast.steerable.group import Array


def _fourier_table(field: str, samples: int) -> Array:
    """Return the maps to the samples and, transposed, back, for all the fields of one tile."""
    kernels = support.kernels("field_norm_act")
    there, back = fourier_samples(field, samples)
    fields = np.eye(kernels.FOURIER_LANES // there.shape[1])
    maps = np.stack([np.kron(fields, there), np.kron(fields, back.T)])
    _, rows, lanes = maps.shape
    padding = (0, 0), (0, -rows % kernels.FOURIER_SAMPLES), (0, kernels.FOURIER_LANES - lanes)
    return np.pad(maps, padding)


def _size_and_step(field: str) -> tuple[int, int]:
    """Return a field's channels, and the distance from one invariant channel to the next."""
    fields = representation(field)
    return fields.size, 1 if fields.permutes else fields.size


def _fields(
    x: Tensor,
    parameters: list[Tensor | None],
    residual: Tensor | None,
    field: str,
    normalize: bool,
    eps: float,
    activation: str,
    samples: int,
    pool: str,
) -> Any:
    size, step = _size_and_step(field)
    table = None
    if step > 1 and activation != "none":
        table = constant(x.new_empty(0, dtype=wide(x.dtype)), _fourier_table, field, samples)
    maps = (x, None if residual is None else support.channels_last(residual), table)
    vectors = (None if vector is None else vector.contiguous() for vector in parameters)
    kernels = support.kernels("field_norm_act")
    return kernels.Fields(*maps, *vectors, eps, size, step, activation, pool)


def _forward(x: Tensor, *args: Any) -> Outputs:
    parameters, rest = list(args[:4]), args[4:]
    _, field, normalize, *_, pool = rest
    x = support.channels_last(x)
    if normalize and parameters[2] is None:
        statistics = support.kernels("field_norm_act").statistics(x, *_size_and_step(field))
        parameters[2:] = statistics
    else:
        statistics = x.new_empty(0, dtype=wide(x.dtype))
    sizes = (size if pool == "none" else max(size // 2, 1) for size in x.shape[2:])
    y = support.empty_channels_last(x, (*x.shape[:2], *sizes))
    _fields(x, parameters, *rest).forward(y)
    return y, statistics


def _backward(
    grads: list[Tensor], constants: list[Tensor], needs: list[bool], x: Tensor, *args: Any
) -> Gradients:
    parameters, rest = list(args[:4]), args[4:]
    batch_statistics = constants[0].numel() > 0
    if batch_statistics:
        parameters[2:] = constants[0]
    to_x = support.channels_last_like(x) if needs[0] else None
    to_residual = support.channels_last_like(rest[0]) if needs[5] else None
    to_weight, to_bias = _fields(support.channels_last(x), parameters, *rest).backward(
        support.channels_last(grads[0]), to_x, to_residual, needs[1] or needs[2], batch_statistics
    )
    # Given statistics are constants. The registry wants a tensor wherever autograd does.
    to_given = (args[i].new_zeros(args[i].shape) if needs[i + 1] else None for i in (2, 3))
    return to_x, to_weight, to_bias, *to_given, to_residual


def _limits(x: Tensor, *rest: Any) -> str | None:
    return support.too_many(x.shape[0] * math.prod(x.shape[2:]))


OP.add(support.backend(OP, _forward, _backward, support.channels_last_like, limits=_limits))
