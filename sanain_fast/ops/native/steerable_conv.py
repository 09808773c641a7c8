"""The harmonic `steerable_conv` in C++."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv3d_input

from sanain_fast.ops import extension
from sanain_fast.ops.extension import empty, working
from sanain_fast.ops.registry import Gradients
from sanain_fast.ops.steerable_conv import OP
from sanain_fast.reference.steerable_conv import expand_bias, expand_filter, invariant_direction
from sanain_fast.steerable.basis import Basis, filter_basis
from sanain_fast.steerable.harmonic import harmonic_form

# How x is read: [fields, (mean, scale, shift)], then the number of an activation.
Prologue = tuple[Tensor | None, int]


@cache
def _native_form(basis: Basis) -> Any:
    form = harmonic_form(basis)
    return extension.native.HarmonicForm(
        basis.ndim,
        basis.kernel_size,
        basis.source.size,
        basis.target.size,
        form.analyse.ravel().tolist(),
        form.stencils.ravel().tolist(),
        form.rows,
        form.blocks,
        form.entries,
        form.synthesise.ravel().tolist(),
    )


def _reach(basis: Basis) -> int:
    return basis.dilation * (basis.kernel_size - 1)


def _dense_transpose_wins(basis: Basis, weight: Tensor, stride: Sequence[int]) -> bool:
    """Whether a stride leaves the harmonic transposed pass too many zeros to work through."""
    pairs, taps = len(weight) * weight.shape[1], basis.stencils[0].size
    filtering = 3 * taps * len(weight) * basis.target.size  # about three operations a tap
    harmonic = pairs * harmonic_form(basis.adjoint).multiplies + filtering
    dense = pairs * basis.source.size * basis.target.size * taps
    return max(stride) > 1 and math.prod(stride) * harmonic > 2 * dense


def suits(x: Tensor, weight: Tensor, _: Any, source: str, target: str, k: int, *rest: Any) -> bool:
    """A 1×1 layer that is narrow, or saves few multiplies, is faster as one dense product."""
    if k > 1:
        return True
    basis = filter_basis(source, target, 1, 1)
    channels_in, channels_out = x.shape[1], len(weight) * basis.target.size
    wide = channels_in * channels_out >= 48 * (channels_in + channels_out)
    return wide and basis.source.size * basis.target.size > 2 * harmonic_form(basis).multiplies


def _run_pass(
    basis: Basis,
    stride: Sequence[int],
    padding: Sequence[int],
    transposed: bool,
    prologue: Prologue,
    *tensors: Tensor | None,
) -> None:
    """Run the layer or its transpose on: input, weight, bias, output, partner, weight gradient."""
    ones = [1, 1, 1]
    steps = [*ones[basis.ndim :], *stride]
    if transposed:
        padding = [_reach(basis) - pad for pad in padding]
    extension.call(
        extension.native.conv,
        _native_form(basis.adjoint if transposed else basis),
        transposed,
        ones if transposed else steps,
        [0] * (3 - basis.ndim) + list(padding),
        steps if transposed else ones,
        basis.dilation,
        *tensors,
        *prologue,
        torch.get_num_threads(),
    )


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
    prologue: Prologue = (None, 0),
) -> Tensor:
    basis = filter_basis(source, target, kernel_size, dilation)
    sizes = [
        (size + 2 * pad - _reach(basis) - 1) // step + 1
        for size, pad, step in zip(x.shape[2:], padding, stride, strict=True)
    ]
    y = empty(x, len(x), len(weight) * basis.target.size, *sizes)
    offset = None if bias is None else expand_bias(bias, target)
    _run_pass(basis, stride, padding, False, prologue, x, weight, offset, y, None, None)
    return y.to(x.dtype)


def backward(
    grads: list[Tensor],
    _: Any,
    needs: list[bool],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    source: str,
    target: str,
    kernel_size: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: int,
    prologue: Prologue = (None, 0),
) -> Gradients:
    basis = filter_basis(source, target, kernel_size, dilation)
    grad = working(grads[0])
    x_grad = bias_grad = None
    weight_grad = x.new_zeros(weight.shape, dtype=grad.dtype) if needs[1] else None

    # One transposed pass gives both gradients. With a stride it works mostly on inserted zeros,
    # so the weights' gradient is then cheaper from a pass of its own.
    together = needs[0] and needs[1] and max(stride) == 1
    if needs[0] and _dense_transpose_wins(basis, weight, stride):
        transpose = conv2d_input if basis.ndim == 2 else conv3d_input
        dense = expand_filter(working(weight), basis)
        x_grad = transpose(x.shape, dense, grad, stride, padding, dilation).contiguous()
    elif needs[0]:
        x_grad = empty(x, *x.shape)
        partner = (x, weight_grad) if together else (None, None)
        _run_pass(basis, stride, padding, True, prologue, grad, weight, None, x_grad, *partner)
    if needs[1] and not together:
        _run_pass(basis, stride, padding, False, prologue, x, weight, None, None, grad, weight_grad)

    if needs[2]:
        by_channel = grad.flatten(2).sum((0, 2)).view(len(weight), -1)
        bias_grad = by_channel @ invariant_direction(grad, target)
    return x_grad, weight_grad, bias_grad


run = OP.kernel("native", forward, backward)
OP.add(extension.backend(run, suits=suits))
