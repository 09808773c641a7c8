"""The harmonic `steerable_conv` in C++."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops import extension
from sanain_fast.ops.extension import empty, working
from sanain_fast.ops.registry import Gradients
from sanain_fast.ops.steerable_conv import OP
from sanain_fast.reference.steerable_conv import expand_bias, invariant_direction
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
    x_grad = empty(x, *x.shape) if needs[0] else None
    weight_grad = empty(x, *weight.shape).zero_() if needs[1] else None

    # One transposed pass gives both gradients. With a stride it works mostly on inserted zeros,
    # so the weights' gradient is then cheaper from a pass of its own.
    together = needs[0] and needs[1] and max(stride) == 1
    if needs[0]:
        partner = (x, weight_grad) if together else (None, None)
        _run_pass(basis, stride, padding, True, prologue, grad, weight, None, x_grad, *partner)
    if needs[1] and not together:
        _run_pass(basis, stride, padding, False, prologue, x, weight, None, None, grad, weight_grad)

    bias_grad = None
    if needs[2]:
        by_channel = grad.flatten(2).sum((0, 2)).view(len(weight), -1)
        bias_grad = by_channel @ invariant_direction(grad, target)
    return x_grad, weight_grad, bias_grad


run = OP.kernel("native", forward, backward)
OP.add(extension.backend(run))
