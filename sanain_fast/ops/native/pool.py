"""`_pool` in C++."""

import math

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.pool import OP, Pool


def _call(spec: Pool, y: Tensor, x_grad: Tensor | None) -> None:
    inputs = spec.x, spec.sweeps(), list(spec.taps)
    extension.call(extension.native.pool, *inputs, y, x_grad, torch.get_num_threads())


def forward(spec: Pool) -> Tensor:
    x, sizes = spec.x, {sweep.axis: sweep.outputs for sweep in spec.sweeps()}
    y = empty(x, *x.shape[:2], *(sizes[axis] for axis in sorted(sizes)))
    _call(spec, y, None)
    return y.to(x.dtype)


def backward(spec: Pool, back: Backward) -> Gradients:
    grad = empty(spec.x, *spec.x.shape)
    _call(spec, back.grads[0], grad)
    return {"x": grad}


def _drawback(spec: Pool) -> str | None:
    x = spec.x
    if math.prod(x.shape[3:]) > 2**15:
        return "each thread would hold many slices of so large a volume"
    if not spec.taps and (x.shape[0] * x.shape[1] < 8 or x.numel() < 2**14):
        return "torch takes the maximum of so small an input faster"
    return None


OP.add(extension.route("kernel", kernel(Pool, "native", forward, backward), drawback=_drawback))
