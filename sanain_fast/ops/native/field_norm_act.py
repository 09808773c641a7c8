"""`field_norm_act` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty, empty_map
from sanain_fast.ops.field_norm_act import OP, FieldNormAct
from sanain_fast.reference._scale_shift import numbered
from sanain_fast.reference.field_norm_act import POOLS, fourier_matrices
from sanain_fast.steerable.representation import Pointwise


def call(
    spec: FieldNormAct, statistics: Tensor, y: Tensor | None, grads: Gradients, summed: bool = False
) -> None:
    """Run forward into y or, with `grads`, backward from the gradient in y.

    With `summed`, the gradients of the weight and the bias are given, and not written.
    """
    residual = None if spec.residual is None else spec.residual.to(spec.x.dtype)
    maps = spec.x, residual, y, grads.get("x"), grads.get("residual"), None
    extension.call(
        extension.native.field_norm_act,
        spec.field.size,
        spec.field.pointwise is Pointwise.CHANNELS,
        spec.batch_statistics,
        summed,
        spec.eps,
        numbered(spec.activation),
        POOLS.index(spec.pool),
        *map(extension.as_stored, maps),
        spec.weight,
        spec.bias,
        *(statistics if spec.batch_statistics else (spec.mean, spec.variance)),
        *(fourier_matrices(statistics, spec.field, spec.samples) if spec.sampled else (None, None)),
        grads.get("weight"),
        grads.get("bias"),
        torch.get_num_threads(),
    )


def run_forward(spec: FieldNormAct, y: Tensor | None) -> Tensor:
    """Fill `y`, if one is given, and return the batch's statistics."""
    statistics = empty(spec.x, 2, spec.fields) if spec.batch_statistics else empty(spec.x, 0)
    call(spec, statistics, y, {})
    return statistics


def forward(spec: FieldNormAct) -> tuple[Tensor, Tensor]:
    y = empty_map(spec.x, *spec.output_shape)
    statistics = run_forward(spec, y)
    return y.to(spec.x.dtype), statistics


def backward(spec: FieldNormAct, back: Backward) -> Gradients:
    (grad,), (statistics,) = back.grads, back.constants
    grads = {
        "x": empty_map(spec.x, *spec.x.shape),
        "weight": empty(spec.x, spec.fields).zero_(),
        "bias": empty(spec.x, spec.fields).zero_(),
        "residual": empty_map(spec.x, *spec.x.shape) if "residual" in back.needs else None,
    }
    call(spec, statistics, grad, grads)
    return grads


def _limits(spec: FieldNormAct) -> str | None:
    planar = spec.field.name.startswith("SO2.regular") and spec.field.size <= 32
    return None if planar or not spec.sampled else "its Fourier nonlinearity is that of SO2"


run = kernel(FieldNormAct, "native", forward, backward)
OP.add(extension.route("kernel", run, limits=_limits))
