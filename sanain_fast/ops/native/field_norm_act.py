"""`field_norm_act` in C++."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops import extension
from sanain_fast.ops.extension import empty
from sanain_fast.ops.field_norm_act import OP
from sanain_fast.ops.registry import Gradients
from sanain_fast.reference.field_norm_act import ACTIVATIONS, POOLS, fourier_matrices
from sanain_fast.steerable.fields import representation


def _call(args: Sequence[Any], statistics: Tensor, y: Tensor | None, grads: Gradients) -> None:
    x, weight, bias, mean, variance, residual, field, _, eps, activation, samples, pool = args
    fields = representation(field)
    sampled = not fields.permutes and activation != "none"
    extension.call(
        extension.native.field_norm_act,
        fields.size,
        fields.permutes,
        len(statistics) > 0,
        eps,
        list(ACTIVATIONS).index(activation),
        POOLS.index(pool),
        x,
        weight,
        bias,
        *(statistics if len(statistics) else (mean, variance)),
        residual,
        *(fourier_matrices(statistics, field, samples) if sampled else (None, None)),
        y,
        *grads,
        torch.get_num_threads(),
    )


def run_forward(args: Sequence[Any], y: Tensor | None) -> Tensor:
    """Fill `y`, if one is given, and return the batch's statistics."""
    x, _, _, mean, _, _, field, normalize, *_ = args
    count = x.shape[1] // representation(field).size
    statistics = empty(x, 2, count) if normalize and mean is None else empty(x, 0)
    _call(args, statistics, y, [None] * 4)
    return statistics


def run_backward(
    args: Sequence[Any], statistics: Tensor, y_grad: Tensor, x_grad: Tensor, residual: bool
) -> Gradients:
    """Return the gradients of the op's tensors. `x_grad` may be `y_grad` itself."""
    x, field = args[0], args[6]
    count = x.shape[1] // representation(field).size
    residual_grad = empty(x, *x.shape) if residual else None
    weight_grad, bias_grad = empty(x, count).zero_(), empty(x, count).zero_()
    _call(args, statistics, y_grad, (x_grad, weight_grad, bias_grad, residual_grad))
    return x_grad, weight_grad, bias_grad, None, None, residual_grad


def forward(*args: Any) -> tuple[Tensor, Tensor]:
    x, *_, pool = args
    sizes = x.shape[2:] if pool == "none" else [max(size // 2, 1) for size in x.shape[2:]]
    y = empty(x, *x.shape[:2], *sizes)
    statistics = run_forward(args, y)
    return y.to(x.dtype), statistics


def backward(
    grads: list[Tensor], constants: list[Tensor], needs: list[bool], *args: Any
) -> Gradients:
    return run_backward(args, constants[0], grads[0], empty(args[0], *args[0].shape), needs[5])


OP.add(extension.backend(OP.kernel("native", forward, backward)))
