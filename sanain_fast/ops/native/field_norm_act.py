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


def _call(args: Sequence[Any], statistics: Tensor, y: Tensor, grads: Gradients) -> None:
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


def forward(*args: Any) -> tuple[Tensor, Tensor]:
    x, _, _, mean, _, _, field, normalize, *_, pool = args
    sizes = x.shape[2:] if pool == "none" else [max(size // 2, 1) for size in x.shape[2:]]
    y = empty(x, *x.shape[:2], *sizes)
    count = x.shape[1] // representation(field).size
    statistics = empty(x, 2, count) if normalize and mean is None else empty(x, 0)
    _call(args, statistics, y, [None] * 4)
    return y.to(x.dtype), statistics


def backward(
    grads: list[Tensor], constants: list[Tensor], needs: list[bool], *args: Any
) -> Gradients:
    x, field = args[0], args[6]
    count = x.shape[1] // representation(field).size
    x_grad, residual_grad = empty(x, *x.shape), empty(x, *x.shape) if needs[5] else None
    weight_grad, bias_grad = empty(x, count).zero_(), empty(x, count).zero_()
    _call(args, constants[0], grads[0], (x_grad, weight_grad, bias_grad, residual_grad))
    return x_grad, weight_grad, bias_grad, None, None, residual_grad


OP.add(extension.backend(OP.kernel("native", forward, backward)))
