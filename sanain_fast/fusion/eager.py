"""The executor that makes each call through the ops, so that autograd and tracers see it."""

from typing import Any

from torch import Tensor

from sanain_fast import ops
from sanain_fast.fusion.joins import Call, Fieldwise
from sanain_fast.fusion.steps import (
    BatchNorm,
    Conv,
    Foreign,
    Kernel,
    Rest,
    ScaleShift,
    scalars,
    with_offset,
)
from sanain_fast.reference._scale_shift import apply_function


def run(call: Call, x: Any, second: Any = None) -> Any:
    """Only a foreign module's values may be anything but tensors."""
    before, main = call.before, call.main
    if isinstance(main, Foreign):
        return main.call(x) if len(call.inputs) == 1 else main.call(x, second)
    if before.add is not None and not before.add.strict and not _alike(x, second):
        x, second = _fieldwise(Fieldwise(before.norm), x, None) + second, None
        before = Fieldwise(None, None, before.activation, before.pool)
    if isinstance(main, Conv):
        return main.run(x) if before.norm is None else _norm_conv(before, main, x)
    if isinstance(main, Kernel):
        return _kernel(before, main, x, second)
    return _fieldwise(before, x, second)


def _alike(x: object, y: object) -> bool:
    tensors = isinstance(x, Tensor) and isinstance(y, Tensor)
    return tensors and x.shape == y.shape and x.dtype == y.dtype  # type: ignore[attr-defined]


def _norm_conv(before: Fieldwise, conv: Conv, x: Tensor) -> Tensor:
    norm, _, activation, _ = before
    assert isinstance(norm, BatchNorm)
    norm.fields.check(x)
    options = norm.eps, "none" if activation is None else activation.function, *conv.options
    y, statistics = ops.norm_conv(x, *norm.state, conv.weight, conv.bias, *options)
    norm.track(x, statistics)
    return with_offset(y, conv.offset)


def _kernel(before: Fieldwise, kernel: Kernel, x: Tensor, residual: Tensor | None) -> Tensor:
    norm = before.norm
    scale, shift = norm.find(x) if isinstance(norm, ScaleShift) else (None, None)
    return kernel.run(x, scale, shift, residual)


def _fieldwise(steps: Fieldwise, x: Tensor, residual: Tensor | None) -> Tensor:
    norm, _, activation, pool = steps
    named = steps.fields()
    if norm is None and pool is None and not named:  # torch is quicker to call
        x = x if residual is None else x + residual
        return x if activation is None else apply_function(activation.function, x)
    own_kernel = None if activation is None else activation.after_any_scale
    if own_kernel is not None and isinstance(norm, ScaleShift) and not norm.by_field:
        return _kernel(steps, own_kernel, x, residual)
    fields = named[0] if named else scalars(x)
    fields.check(x, without_axes=pool is None)
    if x.ndim == 2:  # [batch, channels] is a map of one pixel
        pixel = (..., *[None] * fields.ndim)
        if residual is not None and residual.ndim == 2:
            residual = residual[pixel]
        return _fieldwise(steps, x[pixel], residual).flatten(1)
    function, samples = (
        ("none", 0) if activation is None else (activation.function, activation.samples)
    )
    rest = Rest(fields, residual, function, samples, "none" if pool is None else pool.kind)
    return rest.run(x)[0] if norm is None else norm.run(x, rest)
