"""`_layer_norm` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.layer_norm import OP, LayerNorm
from sanain_fast.ops.native.scale_shift import few_pixels
from sanain_fast.reference._scale_shift import by_pixel


def _call(spec: LayerNorm, *results: Tensor | None) -> None:
    inputs = by_pixel(spec.x), spec.direction, spec.weight, spec.bias, spec.eps
    extension.call(extension.native.layer_norm, *inputs, *results, torch.get_num_threads())


def forward(spec: LayerNorm) -> Tensor:
    y = empty(spec.x, *spec.x.shape)
    _call(spec, y, None, None, None)
    return y.to(spec.x.dtype)


def backward(spec: LayerNorm, back: Backward) -> Gradients:
    x = spec.x
    grads = {"x": empty(x, *x.shape), "weight": empty(x, x.shape[1]), "bias": empty(x, x.shape[1])}
    _call(spec, back.grads[0], *grads.values())
    return grads


run = kernel(LayerNorm, "native", forward, backward)
OP.add(extension.route("kernel", run, drawback=few_pixels))
