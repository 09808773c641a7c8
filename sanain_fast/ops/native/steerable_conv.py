"""The harmonic `steerable_conv` in C++."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty, empty_map
from sanain_fast.ops.native import conv_call, forms
from sanain_fast.ops.native.conv_call import AS_IT_IS, Geometry, Prologue
from sanain_fast.ops.steerable_conv import LARGEST_UNROLLED, OP, SteerableConv
from sanain_fast.reference.steerable_conv import bias_gradient, expand_bias
from sanain_fast.steerable.basis import WHOLE_KERNEL
from sanain_fast.steerable.harmonic import harmonic_form


def obstacle(spec: SteerableConv) -> str | None:
    if harmonic_form(spec.basis).has_parities:
        return None
    return "it folds mirrored taps, and a stencil is neither even nor odd along an axis"


def _drawback(spec: SteerableConv) -> str | None:
    basis = spec.basis
    if spec.x.dtype == torch.bfloat16:
        return None  # few processors have a fast dense product for it
    if spec.groups > 1 and basis.source.size == basis.target.size == 1:
        return "groups of scalar fields save no multiplies, and torch has kernels for them"
    large = basis.kernel_size > LARGEST_UNROLLED or basis.rings == WHOLE_KERNEL
    if large and 2 * spec.harmonic_multiplies() > spec.dense_multiplies():
        return "the layer is too narrow to pay for its many stencils"
    if basis.kernel_size > 1 or spec.groups > 1:
        return None
    if basis.source.size * basis.target.size > 2 * harmonic_form(basis).multiplies:
        return None
    return "a 1×1 layer that saves few multiplies is faster as one dense product"


def _run_layer(
    spec: SteerableConv,
    input: Tensor,
    prologue: Prologue,
    transposed: bool = False,
    **arrays: Any,
) -> None:
    results = (arrays.get(name) is not None for name in ("output", "weight_grad"))
    tables = conv_call.whole_layer(spec, transposed, *results)
    operands = Geometry.of(spec, transposed), spec.weight, spec.groups, input
    conv_call.run(tables, *operands, transposed=transposed, prologue=prologue, **arrays)


def _transpose_in_two_steps(
    spec: SteerableConv,
    grad: Tensor,
    prologue: Prologue,
    x_grad: Tensor,
    weight_grad: Tensor | None,
) -> None:
    """Multiply back to the gradient of the input's rows, and then filter that."""
    basis, fields = spec.basis, spec.fields_in
    shape = len(grad), fields * len(conv_call.tables(basis).form.rows), *grad.shape[2:]
    ones, tables = grad.new_ones(fields, 1, 1), partial(conv_call.tables, basis)
    rows, rows_grad = None, empty_map(grad, *shape)
    if weight_grad is not None:
        rows = empty_map(grad, *shape)
        step = tables(forms.filtering), Geometry.of(spec, False)
        conv_call.run(*step, ones, fields, spec.x, prologue=prologue, output=rows)
    mixing = tables(forms.mixing_adjoint), Geometry(), spec.weight, spec.groups
    conv_call.run(
        *mixing, grad, transposed=True, output=rows_grad, partner=rows, weight_grad=weight_grad
    )
    step = tables(forms.filtering_adjoint), Geometry.of(spec, True)
    conv_call.run(*step, ones, fields, rows_grad, output=x_grad)


def forward(spec: SteerableConv, prologue: Prologue = AS_IT_IS) -> Tensor:
    y = empty_map(spec.x, *spec.output_shape)
    offset = None if spec.bias is None else expand_bias(spec.bias, spec.basis.target)
    _run_layer(spec, spec.x, prologue, bias=offset, output=y)
    return y.to(spec.x.dtype)


def backward(spec: SteerableConv, back: Backward, prologue: Prologue = AS_IT_IS) -> Gradients:
    x, grad = spec.x, extension.stored(back.grads[0].to(spec.x.dtype))
    x_grad = empty_map(x, *x.shape) if "x" in back.needs else None
    weight_grad = empty(x, *spec.weight.shape) if "weight" in back.needs else None
    if weight_grad is not None and len(x) == 0:
        weight_grad.zero_()

    # One transposed call gives both gradients. With a stride it works mostly on inserted zeros,
    # so the weights' gradient is then cheaper from a call of its own.
    if x_grad is not None and conv_call.mixes_first(spec, weight_grad is not None):
        _transpose_in_two_steps(spec, grad, prologue, x_grad, weight_grad)
    elif x_grad is not None and weight_grad is not None and max(spec.stride) == 1:
        _run_layer(spec, grad, prologue, True, output=x_grad, partner=x, weight_grad=weight_grad)
    else:
        if x_grad is not None:
            _run_layer(spec, grad, prologue, True, output=x_grad)
        if weight_grad is not None:
            _run_layer(spec, x, prologue, partner=grad, weight_grad=weight_grad)

    found = {"x": x_grad, "weight": weight_grad}
    if "bias" in back.needs:
        found["bias"] = bias_gradient(grad, spec.basis.target)
    return found


run = kernel(
    SteerableConv, "native", forward, backward, multiplies=SteerableConv.harmonic_multiplies
)
OP.add(extension.route("harmonic", run, limits=obstacle, drawback=_drawback))
