"""The harmonic `steerable_conv` in C++."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty, empty_map
from sanain_fast.ops.native import conv_call
from sanain_fast.ops.native.conv_call import Options, Run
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


class Norm(NamedTuple):
    """A norm and an activation, which the kernel applies to x as it reads it."""

    arrays: Mapping[str, Tensor | None] = {}  # "gain", "shift", "mean" and "variance"
    options: Options = Options()


_NO_NORM = Norm()


def _run_all(
    spec: SteerableConv, runs: list[Run], arrays: dict[str, Tensor | None], norm: Norm
) -> None:
    """Put each run's output into `arrays`."""
    arrays |= {name: extension.working(t) for name, t in norm.arrays.items() if t is not None}
    arrays["weight"] = spec.weight
    for planned in runs:
        if "x" in (planned.input, planned.partner):
            arrays["x"] = extension.stored(spec.x)
        if planned.weight == "ones":
            arrays["ones"] = spec.weight.new_ones(spec.fields_in, 1, 1)
        if name := planned.output:
            arrays[name] = empty_map(spec.x, *conv_call.output_shape(spec, name))
        conv_call.run(planned, arrays, norm.options)


def forward(spec: SteerableConv, norm: Norm = _NO_NORM) -> Tensor:
    arrays: dict[str, Any] = {}
    if spec.bias is not None:
        arrays["offset"] = extension.working(expand_bias(spec.bias, spec.basis.target))
    _run_all(spec, [conv_call.forward_run(spec)], arrays, norm)
    return arrays["y"].to(spec.x.dtype)


def backward(spec: SteerableConv, back: Backward, norm: Norm = _NO_NORM) -> Gradients:
    """With a norm, "x" is the gradient of its result, and "gain" and "shift" come with it."""
    x, grad = spec.x, extension.stored(back.grads[0].to(spec.x.dtype))
    shapes: dict[str, Sequence[int]] = {}
    if "weight" in back.needs:
        shapes["weight_grad"] = spec.weight.shape
    arrays: dict[str, Tensor | None] = {"grad": grad}
    if norm.arrays and "x" in back.needs:
        shapes["gain_grad"] = shapes["shift_grad"] = [spec.fields_in]
        arrays["normed"] = extension.stored(x)
    for name, shape in shapes.items():
        arrays[name] = empty(x, *shape) if len(x) else empty(x, *shape).zero_()
    runs = conv_call.backward_runs(spec, "x" in back.needs, "weight" in back.needs)
    _run_all(spec, runs, arrays, norm)

    found = {name: arrays.get(f"{name}_grad") for name in ("x", "weight", "gain", "shift")}
    if "bias" in back.needs:
        found["bias"] = bias_gradient(grad, spec.basis.target)
    return found


run = kernel(
    SteerableConv, "native", forward, backward, multiplies=SteerableConv.harmonic_multiplies
)
OP.add(extension.route("harmonic", run, limits=obstacle, drawback=_drawback))
