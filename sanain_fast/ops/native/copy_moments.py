"""`copy_moments` in C++."""

from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.copy_moments import OP, CopyMoments
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty


def _call(function: Any, spec: CopyMoments, *rest: Tensor) -> None:
    outputs = spec.x[..., None].flatten(3)
    extension.call(function, outputs, spec.target, *rest, torch.get_num_threads())


def forward(spec: CopyMoments) -> tuple[Tensor, ...]:
    _, batch, classes = spec.x.shape[:3]
    mean, variance = empty(spec.x, batch, classes), empty(spec.x, batch, classes)
    entropy = empty(spec.x, 0 if spec.target is None else batch)
    _call(extension.native.copy_moments, spec, mean, variance, entropy)
    return mean, variance, entropy


def backward(spec: CopyMoments, back: Backward) -> Gradients:
    grad = empty(spec.x, *spec.x.shape)
    _call(extension.native.copy_moments_backward, spec, *back.grads, grad)
    return {"x": grad}


OP.add(extension.route("kernel", kernel(CopyMoments, "native", forward, backward)))
