"""`_norm_conv` in C++: the convolution's kernel with the norm as its prologue."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.native import field_norm_act, steerable_conv
from sanain_fast.ops.norm_conv import OP
from sanain_fast.ops.registry import Gradients
from sanain_fast.reference.field_norm_act import ACTIVATIONS
from sanain_fast.reference.norm_conv import split


def _prologue(args: Sequence[Any], statistics: Tensor) -> steerable_conv.Prologue:
    _, gain, shift, mean, variance, _, _, eps, activation, *_ = args
    if mean is None:
        mean, variance = statistics
    scale = (variance + eps).rsqrt_()
    columns = (
        mean,
        scale if gain is None else scale * gain,
        torch.zeros_like(mean) if shift is None else shift,
    )
    return torch.stack(columns, 1), list(ACTIVATIONS).index(activation)


def forward(*args: Any) -> tuple[Tensor, Tensor]:
    norm_args, conv_args = split(args)
    statistics = field_norm_act.run_forward(norm_args, None)
    rest: list[Any] = [*conv_args, _prologue(args, statistics)]
    return steerable_conv.forward(args[0], *rest), statistics


def backward(
    grads: list[Tensor], constants: list[Tensor], needs: list[bool], *args: Any
) -> Gradients:
    norm_args, conv_args = split(args)
    conv_needs = [any(needs[:3]), *needs[5:]]
    rest: list[Any] = [*conv_args, _prologue(args, constants[0])]
    inner, *conv_grads = steerable_conv.backward(grads, [], conv_needs, args[0], *rest)
    if inner is None:
        return [None] * 5 + conv_grads
    norm_grads = field_norm_act.run_backward(norm_args, constants[0], inner, inner, False)
    return [*norm_grads[:5], *conv_grads]


OP.fused = OP.kernel("native", forward, backward)
