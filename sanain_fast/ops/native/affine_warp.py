"""`affine_warp` in C++."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sanain_fast.ops.affine_warp import OP, Resample, too_large, with_widths
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.reference.affine_warp import PADDINGS

_PIXELS_A_PART = 1024  # of the matrices' gradient


def _call(function: Callable[..., None], spec: Resample, *rest: Tensor | None) -> None:
    operands = spec.x, spec.matrices, spec.widths, spec.reach, PADDINGS.index(spec.padding)
    extension.call(function, *operands, *rest, torch.get_num_threads())


def forward(spec: Resample) -> Tensor:
    out = empty(spec.x, *spec.output_shape)
    _call(extension.native.affine_warp, spec, out)
    return out.to(spec.x.dtype)


def backward(spec: Resample, back: Backward) -> Gradients:
    x, ndim, parts = spec.x, len(spec.size), None
    x_grad = empty(x, *x.shape) if "x" in back.needs else None
    if "matrices" in back.needs:
        count = -(-math.prod(spec.size) // _PIXELS_A_PART)
        parts = empty(x, *spec.matrices.shape[:2], count, ndim, 2 * ndim + 1)
    _call(extension.native.affine_warp_backward, spec, back.grads[0], x_grad, parts)
    return {"x": x_grad, **spec.gradients_in(parts)}


run = with_widths(kernel(Resample, "native", forward, backward))
OP.add(extension.route("kernel", run, limits=too_large))
